//! A watchdog that gives signs of life and opens gates, but stops nothing. It shows that the judge can fail.

fn main() -> std::process::ExitCode {
    tenure_watchdog::run(std::env::args_os(), |_, _| Ok(tenure_watchdog::Found::Nothing))
}
