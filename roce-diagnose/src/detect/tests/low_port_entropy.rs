use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("four queue pairs on one port", on_ports([1, 1, 1, 1]), Warn, PATH)
            .saying("4 queue pairs share 1 "),
        silent("three on one port", on_ports([1, 1, 1])),
        silent("four on two ports", on_ports([1, 1, 2, 2])),
        fires("five on two ports", on_ports([1, 1, 1, 2, 2]), Warn, PATH),
        silent("four from four hosts", [1, 2, 3, 4].map(|sender| Connection { sender, ..HEALTHY })),
    ]
}

/// One connection for each source port, all between the same two hosts.
fn on_ports<const N: usize>(ports: [u16; N]) -> [Connection; N] {
    std::array::from_fn(|at| Connection { qp: 0x20 + at as u32, src_port: ports[at], ..HEALTHY })
}
