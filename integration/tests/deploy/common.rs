//! The repository's files, the commands in its docs, and base images made of this machine's programs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use tenure_integration::bed::{Host, Outcome, built_program};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Where the two programs of this build are.
pub fn binaries() -> PathBuf {
    built_program("tenure-watchdog").with_file_name("")
}

/// `command`, which a page of the docs must have as it is.
#[track_caller]
pub fn documented<'a>(page: &str, command: &'a str) -> &'a str {
    let text = fs::read_to_string(repository("docs").join(page)).unwrap();
    assert!(text.contains(command), "docs/{page} does not have `{command}`");
    command
}

/// A line of shell on `host`, in `dir`, with the tools in `.deps` at hand.
pub fn shell(host: &Host, dir: &Path, line: &str) -> Command {
    let mut command = host.command("sh");
    command.args(["-ec", &format!("cd \"$0\"; PATH=\"$1:$2:$PATH\"; {line}")]).arg(dir);
    command.args([".deps/tools/bin", ".deps/peers/bin"].map(repository)).env("HOME", host.dir());
    command
}

#[track_caller]
pub fn run(host: &Host, dir: &Path, line: &str) -> String {
    Outcome::of(&mut shell(host, dir, line)).succeeds()
}

/// The root of a small Linux, since no test pulls an image.
pub struct Root(pub PathBuf);

impl Root {
    /// It has `programs`, and the libraries that they and Tenure need.
    pub fn new(host: &Host, programs: &[&str]) -> Self {
        let root = Self(host.dir().join("root"));
        for dir in ["bin", "sbin", "lib", "lib64"] {
            fs::create_dir_all(root.0.join("usr").join(dir)).unwrap();
            symlink(format!("usr/{dir}"), root.0.join(dir)).unwrap();
        }
        let paths = run(host, host.dir(), &format!("which {}", programs.join(" ")));
        let mut ldd = Command::new("ldd");
        let linked = Outcome::of(ldd.args(paths.lines()).arg(built_program("tenure"))).succeeds();
        let libraries = linked.lines().filter(|line| line.starts_with('\t'));
        let libraries = libraries.filter_map(|line| line.split_whitespace().find(|word| word.starts_with('/')));
        paths.lines().chain(libraries).for_each(|path| root.copy(Path::new(path)));
        root
    }

    fn place(&self, path: &Path) -> PathBuf {
        let place = self.0.join(path.strip_prefix("/").unwrap());
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    pub fn copy(&self, path: &Path) {
        let place = self.place(path);
        if !place.exists() {
            fs::copy(path, place).unwrap_or_else(|cause| panic!("cannot copy {}: {cause}", path.display()));
        }
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.place(Path::new(path)), text).unwrap();
    }

    pub fn import(&self, host: &Host, image: &str) {
        run(host, &self.0, &format!("tar --create . | docker import - {image}"));
    }
}
