use super::*;

pub fn cases() -> Vec<Case> {
    let bond = |first_mib: u64, second_mib: u64| {
        nic([(MemberTxBytes.at(0), first_mib << 20), (MemberTxBytes.at(1), second_mib << 20)])
            .bonded(&["eth0", "eth1"])
    };
    vec![
        fires("one member sends 90%", bond(90, 10), Warn, PORT).saying("eth0 sent 90%"),
        fires("it is the second member", bond(0, 100), Warn, PORT).saying("eth1 sent 100%"),
        silent("one member sends 89%", bond(89, 11)),
        silent("under 100 MiB in all", bond(99, 0)),
        silent("a single link", nic([(MemberTxBytes, 1 << 30)]).bonded(&["eth0"])),
        silent(
            "a member is not counted",
            nic([(MemberTxBytes, 1 << 30)]).bonded(&["eth0", "eth1"]),
        ),
    ]
}
