//! Other work that keeps every core and the disk busy. It is threads of this process, so none can outlive it.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, hint, thread};

const SPINNERS_PER_CORE: usize = 4;
const WRITERS: usize = 2;
const MIB: usize = 1 << 20;
const MIB_PER_SYNC: usize = 32;
const MIB_PER_FILE: usize = 512;

/// Returns after `span`, with a sentence on what the load came to.
pub fn saturate(dir: &Path, span: Duration) -> String {
    let spinners = SPINNERS_PER_CORE * thread::available_parallelism().expect("the cores can be counted").get();
    let (end, (idle_before, all_before)) = (Instant::now() + span, cpu_ticks());
    let written: usize = thread::scope(|scope| {
        for _ in 0..spinners {
            scope.spawn(|| {
                while Instant::now() < end {
                    (0..100_000).for_each(|step| _ = hint::black_box(step));
                }
            });
        }
        let writers = [(); WRITERS].map(|()| scope.spawn(|| write_until(dir, end)));
        writers.into_iter().map(|writer| writer.join().expect("the disk has room for the load")).sum()
    });
    let (idle, all) = cpu_ticks();
    let busy = 100. - 100. * (idle - idle_before) as f64 / (all - all_before) as f64;
    let rate = written as f64 / span.as_secs_f64();
    format!(
        "{spinners} spinning threads kept the cores {busy:.0}% busy. {WRITERS} more wrote {rate:.0} MiB/s to the \
         agents' disk, each with a sync after every {MIB_PER_SYNC} MiB."
    )
}

/// Returns the MiB written.
fn write_until(dir: &Path, end: Instant) -> usize {
    let file = tempfile::tempfile_in(dir).expect("a temporary file");
    let block: Vec<u8> = rand::random_iter().take(MIB).collect();
    let mut written = 0;
    while Instant::now() < end {
        file.write_all_at(&block, (written % MIB_PER_FILE * MIB) as u64).expect("a block is written");
        written += 1;
        if written % MIB_PER_SYNC == 0 {
            file.sync_all().expect("the file is synced");
        }
    }
    written
}

/// Of the whole machine: idle or waiting for a disk, and in all.
fn cpu_ticks() -> (u64, u64) {
    let stat = fs::read_to_string("/proc/stat").expect("the kernel counts CPU time");
    let ticks: Vec<u64> = stat.split_whitespace().skip(1).take(8).flat_map(str::parse).collect();
    (ticks[3] + ticks[4], ticks.iter().sum())
}
