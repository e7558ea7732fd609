use roce_model::flows::sflow::{Delivery, SubAgent};

use super::*;

pub fn cases() -> Vec<Case> {
    let sniffer = |dropped, seen| {
        let gap = Gap::Sniffer { name: "sniffer".into(), port: Some(PORT.into()), dropped };
        (gap, packets(SourceKind::Capture, Class::Roce, seen))
    };
    let whole = Delivery { datagrams: 9, ..Delivery::default() };
    let sflow = |delivery| {
        let mut totals = Totals::default();
        totals.sflow.deliveries.insert(SubAgent { agent: address(5), id: 0 }, delivery);
        totals
    };
    vec![
        fires("requests never appear", Connection { missing: 5, ..HEALTHY }, Unknown, "capture")
            .saying("5 requests"),
        silent("four never appear", Connection { missing: 4, ..HEALTHY }),
        silent("under 1% never appear", Connection { missing: 9, packets: 1000, ..HEALTHY }),
        silent("the receiver missed them too", Connection { missing: 5, naks: 1, ..HEALTHY }),
        fires(
            "the file says so",
            Gap::CaptureDropped { file: "a.pcapng".into(), packets: 7 },
            Unknown,
            "a.pcapng",
        )
        .saying("7 packets"),
        fires(
            "a mirror's frames were not read",
            Gap::MirrorDropped { frames: 3 },
            Unknown,
            "mirror",
        ),
        fires("too many send pauses", Gap::TooManyPausers { frames: 3 }, Unknown, "pause frames"),
        fires("tcpdump dropped some", sniffer(Some(10), 90), Unknown, "sniffer")
            .saying("10 of 100 packets"),
        silent("tcpdump dropped none", sniffer(Some(0), 90)),
        fires(
            "the NIC counted 1% more",
            (sniffer(None, 990), nic([(RxPackets, 1000)])),
            Unknown,
            "sniffer",
        )
        .saying("10 of 1000"),
        silent("the NIC counted under 1% more", (sniffer(None, 991), nic([(RxPackets, 1000)]))),
        fires("nothing counts a sniffer's drops", sniffer(None, 990), Unknown, "sniffer")
            .saying("does not count"),
        fires(
            "datagrams did not arrive",
            sflow(Delivery { lost_datagrams: 1, ..whole }),
            Unknown,
            "sFlow from 10.0.0.5",
        )
        .saying("1 of 10 datagrams"),
        fires(
            "an agent could not send",
            sflow(Delivery { unsent_samples: 2, ..whole }),
            Unknown,
            "sFlow from 10.0.0.5",
        )
        .saying("2 samples"),
        silent("an agent restarted", sflow(Delivery { restarts: 1, duplicates: 1, ..whole })),
    ]
}
