//! Messages of mlx5 firmware, laid out from the widths of the fields in the driver's header
//! (rdma-core 65, providers/mlx5/mlx5_ifc.h).

#[derive(Clone, Copy, Default)]
pub struct Context {
    pub peer_qp: u32,
    pub dscp: u8,
    pub src_port: u16,
    pub next_send_psn: u32,
    pub last_acked_psn: u32,
}

/// `mlx5_ifc_init2rtr_qp_in_bits`, to 10.0.0.2. Fields that are not read are all ones.
pub fn message(opcode: u16, qp: u32, context: Context) -> Vec<u8> {
    const OTHER: u128 = u128::MAX;
    let fields = [
        (0x10, opcode.into()),
        (0x10 + 0x10 + 0x10 + 0x8, OTHER),
        (0x18, qp.into()),
        (0x20 + 0x20 + 0x20, OTHER),
        // `mlx5_ifc_qpc_bits`: from `state` to `user_index`, then a reserve and `log_page_size`.
        (0x80, OTHER),
        (0x8 + 0x18 + 0x3 + 0x5, OTHER),
        (0x18, context.peer_qp.into()),
        // `mlx5_ifc_ads_bits`: from `fl` to `hop_limit`, and a reserve.
        (0x60 + 0x4, OTHER),
        // `tclass` has another DSCP, which RoCE v2 does not use.
        (0x8, 9 << 2 | 2),
        (0x14, 0x54321),
        (0x80, 0xffff_0a00_0002),
        (0x4 + 0x1 + 0x1 + 0x1 + 0x1 + 0x2, OTHER),
        (0x6, context.dscp.into()),
        (0x10, context.src_port.into()),
        (0x1 + 0x3 + 0x4, OTHER),
        // `vhca_port_num`, and the peer's MAC address.
        (0x8, 1),
        (0x10 + 0x20, OTHER),
        // The secondary path.
        (0x80, OTHER),
        (0x80, OTHER),
        (0x60, OTHER),
        // From `log_ack_req_freq` to `cur_retry_count`, and three reserves.
        (0x20 + 0x20 + 0x8, OTHER),
        (0x18, context.next_send_psn.into()),
        // `cqn_snd` and `deth_sqpn`, with their reserves.
        (0x20 + 0x20 + 0x20 + 0x8, OTHER),
        (0x18, context.last_acked_psn.into()),
        (0x20, OTHER),
    ];
    let mut bytes = vec![0; (0x800 + 0x80) / 8];
    let bits =
        fields.iter().flat_map(|&(width, value)| (0..width).rev().map(move |at| value >> at & 1));
    for (at, bit) in bits.enumerate() {
        bytes[at / 8] |= (bit as u8) << (7 - at % 8);
    }
    bytes
}

/// A resource dump of one queue pair: segments of information, command, the resource and the end.
pub fn dump(context: Context) -> Vec<u8> {
    let segment = |kind: u16, body: &[u8]| {
        let words = 1 + body.len() as u16 / 4;
        [&words.to_be_bytes()[..], &kind.to_be_bytes(), body].concat()
    };
    let resource = [&[0; 12][..], &message(0, 0, context)].concat();
    [
        segment(0xfffe, &[0; 12]),
        segment(0xfffa, &[0; 16]),
        segment(0x1000, &resource),
        segment(0xfffb, &[]),
    ]
    .concat()
}
