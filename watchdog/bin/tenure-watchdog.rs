//! The watchdog program. It belongs to the root package so that one `cargo install` brings it with the agent.

fn main() -> std::process::ExitCode {
    tenure_watchdog::run(std::env::args_os(), tenure_watchdog::enforce)
}
