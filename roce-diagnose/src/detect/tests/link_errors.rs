use super::*;

pub fn cases() -> Vec<Case> {
    let at_rate = |gigabits| {
        idle_nic().with(|port| {
            port.firmware = Some("28.39".into());
            port.state = Some("ACTIVE".into());
            port.rate = Some(format!("{gigabits} Gb/sec"));
        })
    };
    vec![
        fires("one wrong checksum", nic([(CrcErrors, 1)]), Warn, PORT)
            .with_evidence([(CrcErrors, 1)]),
        fires("ICRC errors alone", nic([(CrcErrors, 0), (IcrcErrors, 2)]), Warn, PORT)
            .with_evidence([(CrcErrors, 0), (IcrcErrors, 2)]),
        silent("none", nic([(CrcErrors, 0), (SymbolErrors, 0)])),
        fires("100 in a NIC's life", nic([(CrcErrors, 100)]).in_its_life(), Warn, PORT),
        silent("99 in a NIC's life", nic([(CrcErrors, 99)]).in_its_life()),
        silent(
            "one frame in two counters is one",
            nic([(CrcErrors, 60), (SymbolErrors, 60)]).in_its_life(),
        ),
        fires("a switch's port", switch_port([(CrcErrors, 1)]), Warn, "leaf/1"),
        silent("a switch's whole life", switch_port([(CrcErrors, 1000)]).in_its_life()),
        silent("a switch's runts and giants", switch_port([(RxErrors, 1000)])),
        fires("one of four is slower", [100, 400, 400, 400].map(at_rate), Warn, PORT)
            .saying("100 Gb/s"),
        silent("two of four are a network of their own", [100, 100, 400, 400].map(at_rate)),
    ]
}
