//! Every figure in docs/performance.md. Whatever is compared is measured in turns, in one run.

#[path = "../tests/support/mod.rs"]
mod support;

mod daemon;
mod datapath;
mod history;
mod processes;
mod veth;
mod why;

use std::time::Instant;

const MIB: f64 = 1024.0 * 1024.0;

fn main() {
    let parts: [(&str, fn()); 9] = [
        ("datapath", datapath::run),
        ("veth", veth::run),
        ("read", processes::read),
        ("daemon", daemon::run),
        ("history", history::run),
        ("nic", processes::nic),
        ("fleet", processes::fleet),
        ("why", why::scores),
        ("prometheus", why::at_scale),
    ];
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    print!("{}", support::sh("uname -sr; grep -m1 'model name' /proc/cpuinfo || true"));
    for (name, run) in parts
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        println!("\n## {name}\n");
        run();
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The mean of the middle half. Unlike the median, it is finer than the whole nanoseconds that the
/// kernel reports.
fn middle_mean(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let middle = &values[values.len() / 4..values.len() - values.len() / 4];
    middle.iter().sum::<f64>() / middle.len() as f64
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Times an empty case and two others in turns, and returns what each adds to the first.
fn added(rounds: usize, mut time: impl FnMut(usize) -> f64) -> [f64; 2] {
    let round = |round: usize| {
        let mut times = [0.0; 3];
        (0..3).map(|turn| (turn + round) % 3).for_each(|case| times[case] = time(case));
        times
    };
    let times: Vec<[f64; 3]> = (0..rounds).map(round).collect();
    [1, 2].map(|case| middle_mean(times.iter().map(|times| times[case] - times[0]).collect()))
}
