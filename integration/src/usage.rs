//! What a node's agent and watchdog cost, as the kernel counts it.

use std::time::{Duration, Instant};

use procfs::process::Process;
use rustix::process::Pid;

use crate::bed::Host;

pub struct Usage {
    /// Of agent and watchdog together.
    pub cores: f64,
    /// The most that was resident, in MiB, with mapped programs and libraries.
    pub agent_memory: f64,
    pub watchdog_memory: f64,
    /// Of both, at the end: the part that is no program, library or other file.
    pub anonymous_memory: f64,
}

fn process(pid: Pid) -> Process {
    Process::new(pid.as_raw_pid()).expect("the process runs")
}

/// Clock ticks would be too coarse for an idle node.
fn cpu_time(process: &Process) -> Duration {
    let threads = process.tasks().expect("the process runs").flatten();
    Duration::from_nanos(threads.filter_map(|thread| Some(thread.schedstat().ok()?.sum_exec_runtime)).sum())
}

/// In MiB.
pub fn resident(process: &Process) -> f64 {
    process.status().ok().and_then(|status| status.vmrss).expect("the process runs") as f64 / 1024.0
}

pub fn measure<'a>(hosts: impl Iterator<Item = &'a Host>, span: Duration) -> Vec<Usage> {
    measure_processes(&hosts.map(|host| vec![host.agent_pid(), host.watchdog_pid()]).collect::<Vec<_>>(), span)
}

/// Each node is its server, and then its watchdog if it has one.
pub fn measure_processes(nodes: &[Vec<Pid>], span: Duration) -> Vec<Usage> {
    let nodes: Vec<Vec<_>> = nodes.iter().map(|pids| pids.iter().copied().map(process).collect()).collect();
    let cpu_times = |node: &Vec<Process>| node.iter().map(cpu_time).collect::<Vec<_>>();
    let mut usage: Vec<_> = nodes
        .iter()
        .map(|_| Usage { cores: 0.0, agent_memory: 0.0, watchdog_memory: 0.0, anonymous_memory: 0.0 })
        .collect();
    let mut before: Vec<_> = nodes.iter().map(cpu_times).collect();
    let began = Instant::now();
    while began.elapsed() < span {
        std::thread::sleep(Duration::from_secs(1));
        for ((node, usage), before) in nodes.iter().zip(&mut usage).zip(&mut before) {
            // A thread that ends takes its time with it, so only gains count.
            let earlier = std::mem::replace(before, cpu_times(node));
            usage.cores +=
                before.iter().zip(earlier).map(|(now, then)| now.saturating_sub(then).as_secs_f64()).sum::<f64>();
            let anonymous = node.iter().filter_map(|process| process.status().ok()?.rssanon);
            usage.anonymous_memory = anonymous.sum::<u64>() as f64 / 1024.0;
            usage.agent_memory = usage.agent_memory.max(resident(&node[0]));
            usage.watchdog_memory = usage.watchdog_memory.max(node.get(1).map_or(0.0, resident));
        }
    }
    usage.iter_mut().for_each(|usage| usage.cores /= began.elapsed().as_secs_f64());
    usage
}
