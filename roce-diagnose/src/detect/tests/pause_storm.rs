use roce_model::flows::{Pause, Pauser};

use super::*;

pub fn cases() -> Vec<Case> {
    let at_a_stretch = |ms| Pause { longest: Duration::from_millis(ms), ..frames(5, Some(0.001)) };
    vec![
        fires("frames pause 5% of the time", frames(5, Some(0.05)), Fail, STATION)
            .saying("priority 3 for 5.0%"),
        silent("frames pause 4.9% of the time", frames(5, Some(0.049))),
        silent("four frames fill a short capture", frames(4, Some(0.9))),
        fires("100 ms at a stretch", at_a_stretch(100), Fail, STATION),
        silent("99 ms at a stretch", at_a_stretch(99)),
        fires("the capture has no clock", frames(5, None), Unknown, STATION),
        fires("a port is paused 5% of the time", nic([(RxPauseUs.at(3), 50_000)]), Fail, PORT)
            .with_evidence([(RxPauseUs.at(3), 50_000)]),
        silent("a port is paused for less", nic([(RxPauseUs.at(3), 49_999)])),
        silent(
            "two members of a bond share that time",
            nic([(RxPauseUs.at(3), 50_000)]).bonded(&["eth0", "eth1"]),
        ),
        fires("a port pauses its switch", nic([(TxPauseUs.at(3), 50_000)]), Fail, PORT)
            .saying("it paused the switch"),
        fires("1,000 frames a second, of unknown length", nic([(RxPause.at(3), 1000)]), Fail, PORT),
        silent("999 frames a second", nic([(RxPause.at(3), 999)])),
        silent(
            "many frames that pause briefly",
            nic([(RxPause.at(3), 5000), (RxPauseUs.at(3), 100)]),
        ),
        fires(
            "mlx5 counts link pause as priority 0 too",
            nic([(RxLinkPauseUs, 50_000), (RxPauseUs, 50_000)]),
            Fail,
            PORT,
        )
        .saying("whole link"),
        fires("a watchdog stepped in", switch_port([(PauseStorms, 1)]), Fail, "leaf/1")
            .with_evidence([(PauseStorms, 1)]),
        silent("it did so at some time in its life", switch_port([(PauseStorms, 1)]).in_its_life()),
    ]
}

/// Captured frames that pause priority 3 for a share of the time, if the clock tells one.
fn frames(frames: u64, paused_ratio: Option<f64>) -> Pause {
    Pause {
        origin: origin(SourceKind::Capture),
        sender: MAC,
        pauser: Pauser::Unknown,
        priority: Some(3),
        frames,
        resumes: 0,
        paused: Duration::from_millis(5),
        longest: Duration::from_millis(1),
        span: None,
        paused_ratio,
        ratio_without_steps: None,
        untimed: 0,
        link_bits_per_second: 100_000_000_000,
        is_link_speed_assumed: false,
        held_back: Vec::new(),
    }
}
