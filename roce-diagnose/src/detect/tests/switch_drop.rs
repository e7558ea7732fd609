use roce_model::flows::sflow::{Delivery, Discard, DroppedPacket, SubAgent};

use super::*;

pub fn cases() -> Vec<Case> {
    let dropped = Discard {
        victim: DroppedPacket::Roce,
        agent: address(5),
        input: 7,
        output: 0,
        reason: 259,
    };
    let notices = |discard: Option<Discard>| {
        let mut totals = Totals::default();
        totals.sflow.deliveries.insert(SubAgent { agent: address(5), id: 0 }, Delivery::default());
        totals.sflow.discards.extend(discard.map(|discard| (discard, 3)));
        totals
    };
    vec![
        fires("RoCE", notices(Some(dropped)), Fail, "10.0.0.5/7")
            .saying("3 RoCE packets: no_buffer_space"),
        fires(
            "other traffic",
            notices(Some(Discard { victim: DroppedPacket::Other, ..dropped })),
            Warn,
            "10.0.0.5/7",
        ),
        fires(
            "a notice without a header",
            notices(Some(Discard { victim: DroppedPacket::Unknown, ..dropped })),
            Unknown,
            "10.0.0.5/7",
        ),
        fires(
            "both ports are known",
            notices(Some(Discard { output: 8, ..dropped })),
            Fail,
            "10.0.0.5/7 > 10.0.0.5/8",
        ),
        fires(
            "a reason without a name",
            notices(Some(Discard { reason: 999, ..dropped })),
            Fail,
            "10.0.0.5/7",
        )
        .saying("reason 999"),
        silent("an agent that sends no notices", notices(None)),
        silent("a counter of discards, which is `loss`", switch_port([(TxDiscards, 3)])),
    ]
}
