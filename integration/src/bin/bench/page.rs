//! Markdown for the page of benchmarks, and putting it between that page's markers.

use anyhow::Context;

/// What one part of the benchmark found.
#[derive(Debug, Default)]
pub struct Section {
    pub text: String,
    /// A target was missed, or a trial broke.
    pub has_failed: bool,
    pub chart: Option<String>,
}

pub struct Target {
    pub what: String,
    pub found: String,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Met,
    Missed,
    /// Nothing went wrong, but the run was too short to say.
    Untested,
}

impl Standing {
    pub fn word(self) -> &'static str {
        match self {
            Self::Met => "met",
            Self::Missed => "**missed**",
            Self::Untested => "the run was too short to say",
        }
    }

    pub fn of(holds: bool, is_long_enough: bool) -> Self {
        match (holds, is_long_enough) {
            (false, _) => Self::Missed,
            (true, false) => Self::Untested,
            (true, true) => Self::Met,
        }
    }
}

impl Section {
    pub fn paragraph(&mut self, text: &str) {
        self.text += &format!("{text}\n\n");
    }

    pub fn table<const N: usize>(&mut self, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let body: String = rows.into_iter().map(|row| format!("\n| {} |", row.join(" | "))).collect();
        self.paragraph(&format!("| {} |\n|{}{body}", head.join(" | "), "---|".repeat(N)));
    }

    pub fn targets(&mut self, targets: Vec<Target>) {
        self.has_failed |= targets.iter().any(|target| target.standing == Standing::Missed);
        let row = |Target { what, found, standing }| [what, found, standing.word().to_owned()];
        self.table(["Target", "Found", "Result"], targets.into_iter().map(row));
    }
}

/// Replaces what is between `<!-- bench:PART -->` and `<!-- /bench:PART -->`.
pub fn splice(page: &str, part: &str, text: &str) -> anyhow::Result<String> {
    let (begin, end) = (format!("<!-- bench:{part} -->"), format!("<!-- /bench:{part} -->"));
    let (before, rest) = page.split_once(&begin).with_context(|| format!("the page has no {begin}"))?;
    let (_, after) = rest.split_once(&end).with_context(|| format!("the page has no {end} after its {begin}"))?;
    Ok(format!("{before}{begin}\n\n{text}{end}{after}"))
}
