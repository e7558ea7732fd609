//! Every figure in docs/internals/performance.md. Whatever is compared is measured in turns, in one run.

#[path = "../tests/support/mod.rs"]
mod support;

mod check;
mod daemon;
mod datapath;
mod earlier;
mod history;
mod logs;
mod probe;
mod processes;
mod read;
mod steering;
mod tenants;
mod veth;
mod why;

use std::time::Instant;

const MIB: f64 = 1024.0 * 1024.0;

fn main() {
    let parts: [(&str, fn()); 17] = [
        ("datapath", datapath::run),
        ("veth", veth::run),
        ("read", read::run),
        ("daemon", daemon::run),
        ("crowd", daemon::crowded),
        ("history", history::run),
        ("nic", processes::nic),
        ("check", check::run),
        ("fleet", processes::fleet),
        ("probe", probe::run),
        ("steering", steering::run),
        ("tenants", tenants::run),
        ("why", why::scores),
        ("busy", why::busy_scores),
        ("faults", why::with_many_faults),
        ("logs", logs::run),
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

/// Times `N` cases in turns, and returns what each adds to the first, which is the empty one.
fn added<const N: usize>(rounds: usize, mut time: impl FnMut(usize) -> f64) -> [f64; N] {
    let round = |round: usize| {
        let mut times = [0.0; N];
        for case in (0..N).map(|turn| (turn + round) % N) {
            times[case] = time(case);
        }
        times
    };
    let times: Vec<[f64; N]> = (0..rounds).map(round).collect();
    std::array::from_fn(|case| {
        middle_mean(times.iter().map(|times| times[case] - times[0]).collect())
    })
}
