use roce_model::flows::{Pause, Pauser};

use super::*;

pub fn cases() -> Vec<Case> {
    let at_a_stretch = |ms| Pause { longest: Duration::from_millis(ms), ..frames(5, Some(0.001)) };
    let pausing = |microseconds| rail([(TxPauseUs.at(3), microseconds)]);
    let paused =
        |microseconds, cnps| rail([(RxPauseUs.at(3), microseconds), (CnpHandled.into(), cnps)]);
    vec![
        fires("a rail drains at 84% of its speed", pausing(47_000), Fail, PORT),
        silent("at 86%", pausing(41_000)),
        fires("unlike the other rails", [47_000, 9000, 9000].map(pausing), Fail, PORT),
        silent("as they all do", [60_000, 50_000, 40_000].map(pausing)),
        fires(
            "at under two thirds, whatever they do",
            [130_000, 60_000, 60_000].map(pausing),
            Fail,
            PORT,
        ),
        fires(
            "it works little, and pauses as long",
            rail([(TxPauseUs.at(3), 20_000), (RxBytes.into(), 1_000_000_000)]),
            Fail,
            PORT,
        ),
        silent("a frame for each 200 packets", rail([(TxPause.at(3), 15_000)])),
        fires("one for each 30", rail([(TxPause.at(3), 100_000)]), Fail, PORT),
        fires("a switch's frames stand for more time", rail([(RxPause.at(3), 15_000)]), Fail, PORT),
        silent(
            "without DCQCN, all rails are paused",
            [130_000, 60_000, 60_000].map(|it| paused(it, 0)),
        ),
        fires(
            "with it, that is a storm",
            [130_000, 60_000, 60_000].map(|it| paused(it, 900)),
            Fail,
            PORT,
        ),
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
