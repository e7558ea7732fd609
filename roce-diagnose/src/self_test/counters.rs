//! Whether what `qps` reads of a queue pair moves when that carries traffic.

use roce_model::self_test::Transport::Rc;
use roce_model::self_test::{Run, SetReading};

use super::{Outcome, carried_nothing};

/// One of the two sources, in words.
enum Reading {
    Moved(String),
    Stood(String),
    Unknown(String),
}

pub(super) fn judge(run: &Run) -> Outcome {
    if run.broken.is_some() {
        return carried_nothing();
    }
    let (mut moved, mut stood, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    for reading in [psn(run), counter_set(run)] {
        match reading {
            Reading::Moved(words) => moved.push(words),
            Reading::Stood(words) => stood.push(words),
            Reading::Unknown(words) => unknown.push(words),
        }
    }
    if !stood.is_empty() {
        return Outcome::failed(
            Rc,
            format!("an RC queue pair carried traffic, but {}", stood.join(", and ")),
        )
        .fix("do not rely on what `qps` counts on this port, and please report this");
    }
    let outcome = if moved.is_empty() {
        Outcome::not_testable("nothing could be counted for one queue pair")
            .fix("count by flow from a mirror or from sFlow")
    } else {
        Outcome::proven(
            Rc,
            format!("an RC queue pair carried traffic, and {}", moved.join(", and ")),
        )
    };
    if unknown.is_empty() { outcome } else { outcome.cause(unknown.join("; ")) }
}

fn psn(run: &Run) -> Reading {
    match &run.psn_advance {
        Ok(0) if run.driver.lists_psns => Reading::Stood("its PSN stood still".into()),
        Ok(0) => Reading::Unknown("this driver does not list the present PSNs".into()),
        Ok(_) => Reading::Moved("its PSN moved".into()),
        Err(error) => Reading::Unknown(format!("the kernel does not list it: {error}")),
    }
}

fn counter_set(run: &Run) -> Reading {
    let counters = match &run.counter_set {
        SetReading::Unsupported => {
            return Reading::Unknown("this driver has no counter sets".into());
        }
        SetReading::Unreadable(error) => {
            return Reading::Unknown(format!("it could not be given a counter set: {error}"));
        }
        SetReading::Rose(counters) => counters,
    };
    let of_writes = run.driver.counter_sets.and_then(|sets| sets.writes_received);
    let known = counters.iter().find(|(name, _)| Some(&**name) == of_writes);
    match known.or_else(|| counters.iter().find(|(_, rise)| *rise > 0)) {
        Some((name, 0)) => Reading::Stood(format!("{name} of its counter set stood still")),
        Some((name, _)) => Reading::Moved(format!("{name} of its counter set rose")),
        // It may count only faults.
        None => Reading::Unknown("no counter of its set is known to count sound traffic".into()),
    }
}
