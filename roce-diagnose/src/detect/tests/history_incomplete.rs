use roce_model::Span;

use super::*;

pub fn cases() -> Vec<Case> {
    let span = Span { start: 100.0, end: 160.0 };
    vec![
        fires("nothing was recorded", Gap::NotRecorded(span), Unknown, "history").saying("for 60s"),
        fires(
            "one port was not recorded",
            Gap::PortNotRecorded { port: port(), seconds: 5.0 },
            Unknown,
            PORT,
        )
        .saying("5s"),
        fires("records were dropped", Gap::Dropped { records: "flows", span }, Unknown, "history")
            .saying("flows"),
        fires(
            "the clock went back",
            Gap::ClockStep { to: 100.0, seconds: -60.0 },
            Unknown,
            "history",
        )
        .saying("back by 60s"),
        fires(
            "the clock went forward",
            Gap::ClockStep { to: 100.0, seconds: 60.0 },
            Unknown,
            "history",
        )
        .saying("forward by 60s"),
        silent("a port went away while it was watched", Gap::PortVanished(port())),
    ]
}
