//! Classic BPF programs that pick pause frames and LLDP, plain or inside a mirror's GRE, or the
//! packets of one queue pair.
//!
//! They walk the headers as `roce_common::parse` does, which then reads what was picked. The
//! register X holds the offset of the next header. A load past the end drops the frame.

use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET,
    BPF_LD, BPF_LDX, BPF_MEM, BPF_MISC, BPF_MUL, BPF_RET, BPF_ST, BPF_TAX, BPF_TXA, BPF_X,
    SKF_AD_HATYPE, SKF_AD_OFF, SKF_AD_PROTOCOL, sock_filter,
};
use roce_common::packet::ROCE_PORT;
use roce_common::parse::{ETHERNET_LEN, MAX_EXTENSION_HEADERS, MAX_TUNNELS, ethertype, protocol};

type Code = Vec<sock_filter>;

/// The program's variables.
const ETHERTYPE: u32 = 0;
const PROTOCOL: u32 = 1;
const GRE_FLAGS: u32 = 2;

const V4_FRAGMENT_OFFSET: u16 = 0x1fff;
const GRE_CHECKSUM: u16 = 0x8000;
const GRE_KEY: u16 = 0x2000;
const GRE_SEQUENCE: u16 = 0x1000;
const ERSPAN_I_OR_II: u16 = 0x88be;
const ERSPAN_III: u16 = 0x22eb;
const ERSPAN_III_NOT_ETHERNET: u16 = 0x7c00;
const ERSPAN_III_PLATFORM_HEADER: u16 = 1;
const SPECTRUM_MIRROR: u16 = 0x8949;

/// `keep` is the most bytes of a frame that are copied.
pub fn program(keep: u32) -> Code {
    let is_wanted = [ethertype::MAC_CONTROL, ethertype::LLDP];
    let link = [tags(), when(get(ETHERTYPE), &is_wanted, vec![op(BPF_RET, keep)])].concat();
    let tunnel = [ip(protocol::GRE), gre(), ethernet(), link.clone()].concat();
    [start(), link, tunnel.repeat(MAX_TUNNELS), reject()].concat()
}

/// Plain RoCE to a queue pair whose number ends with these 16 bits.
pub fn to_queue_pair(qp: u16, keep: u32) -> Code {
    let is_its = when(half(14), &[qp], vec![op(BPF_RET, keep)]);
    let udp = when(half(2), &[ROCE_PORT], is_its);
    [start(), ip(protocol::UDP), udp, reject()].concat()
}

/// The kernel has read the link's header, and taken the first VLAN tag out of the frame.
fn start() -> Code {
    let known = |what: i32| op(BPF_LD | BPF_ABS, (SKF_AD_OFF + what) as u32);
    let has_header = [libc::ARPHRD_ETHER, libc::ARPHRD_LOOPBACK];
    [
        vec![op(BPF_LDX | BPF_IMM, 0)],
        when(known(SKF_AD_HATYPE), &has_header, skip(ETHERNET_LEN)),
        set(ETHERTYPE, known(SKF_AD_PROTOCOL)),
    ]
    .concat()
}

fn ethernet() -> Code {
    let header = [set(ETHERTYPE, half(12)), skip(ETHERNET_LEN)].concat();
    when(get(ETHERTYPE), &[ethertype::ETHERNET], header)
}

fn tags() -> Code {
    let kinds = [ethertype::VLAN, ethertype::QINQ, ethertype::LEGACY_QINQ];
    let tag = [set(ETHERTYPE, half(2)), skip(4)].concat();
    repeat_while(get(ETHERTYPE), &kinds, &tag, 2)
}

/// Drops all but one protocol.
fn ip(wanted: u8) -> Code {
    let v4 = [
        when_set(half(6), V4_FRAGMENT_OFFSET, reject()),
        set(PROTOCOL, byte(9)),
        vec![byte(0), op(BPF_ALU | BPF_AND, 0xf)],
        skip_units(4),
    ];
    let extensions = [protocol::HOP_BY_HOP, protocol::ROUTING, protocol::DESTINATION];
    let extension =
        [set(PROTOCOL, byte(0)), vec![byte(1), op(BPF_ALU | BPF_ADD, 1)], skip_units(8)].concat();
    let v6 = [
        set(PROTOCOL, byte(6)),
        skip(40),
        repeat_while(get(PROTOCOL), &extensions.map(u16::from), &extension, MAX_EXTENSION_HEADERS),
    ];
    [
        set(PROTOCOL, constant(0)),
        when(get(ETHERTYPE), &[ethertype::IPV4], v4.concat()),
        when(get(ETHERTYPE), &[ethertype::IPV6], v6.concat()),
        vec![get(PROTOCOL), jump(BPF_JEQ, wanted.into(), 1, 0)],
        reject(),
    ]
    .concat()
}

fn gre() -> Code {
    let optional = |flag, len| when_set(get(GRE_FLAGS), flag, skip(len));
    let mirror = |kind, header: Code| {
        let then = set(ETHERTYPE, constant(ethertype::ETHERNET));
        when(get(ETHERTYPE), &[kind], [header, then].concat())
    };
    let erspan_iii = [
        when_set(half(10), ERSPAN_III_NOT_ETHERNET, reject()),
        when_set(half(10), ERSPAN_III_PLATFORM_HEADER, skip(8)),
        skip(12),
    ];
    [
        set(GRE_FLAGS, half(0)),
        set(ETHERTYPE, half(2)),
        skip(4),
        optional(GRE_CHECKSUM, 4),
        optional(GRE_KEY, 4),
        optional(GRE_SEQUENCE, 4),
        // Type I has neither a sequence number nor a header of its own.
        mirror(ERSPAN_I_OR_II, optional(GRE_SEQUENCE, 8)),
        mirror(ERSPAN_III, erspan_iii.concat()),
        mirror(SPECTRUM_MIRROR, skip(22)),
    ]
    .concat()
}

fn op(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Passes over so many instructions if the test holds, and so many if not.
fn jump(test: u32, value: u16, if_true: usize, if_false: usize) -> sock_filter {
    let short = |count| u8::try_from(count).expect("no block has 256 instructions");
    sock_filter { jt: short(if_true), jf: short(if_false), ..op(BPF_JMP | test, value.into()) }
}

fn byte(at: u32) -> sock_filter {
    op(BPF_LD | BPF_B | BPF_IND, at)
}

fn half(at: u32) -> sock_filter {
    op(BPF_LD | BPF_H | BPF_IND, at)
}

fn constant(value: u16) -> sock_filter {
    op(BPF_LD | BPF_IMM, value.into())
}

fn get(variable: u32) -> sock_filter {
    op(BPF_LD | BPF_MEM, variable)
}

fn set(variable: u32, load: sock_filter) -> Code {
    vec![load, op(BPF_ST, variable)]
}

fn reject() -> Code {
    vec![op(BPF_RET, 0)]
}

fn skip(len: u32) -> Code {
    vec![op(BPF_MISC | BPF_TXA, 0), op(BPF_ALU | BPF_ADD, len), op(BPF_MISC | BPF_TAX, 0)]
}

/// Skips as many units of `len` bytes as the value that was loaded last.
fn skip_units(len: u32) -> Code {
    vec![op(BPF_ALU | BPF_MUL, len), op(BPF_ALU | BPF_ADD | BPF_X, 0), op(BPF_MISC | BPF_TAX, 0)]
}

/// Runs `body` if `load` gives one of `values`.
fn when(load: sock_filter, values: &[u16], body: Code) -> Code {
    let mut code = vec![load];
    for (at, &value) in values.iter().enumerate() {
        let tests_left = values.len() - 1 - at;
        let if_false = if tests_left == 0 { body.len() } else { 0 };
        code.push(jump(BPF_JEQ, value, tests_left, if_false));
    }
    [code, body].concat()
}

/// Runs `body` if `load` gives any of `bits`.
fn when_set(load: sock_filter, bits: u16, body: Code) -> Code {
    [vec![load, jump(BPF_JSET, bits, 0, body.len())], body].concat()
}

/// There are no loops, so each round is written out inside the one before.
fn repeat_while(load: sock_filter, values: &[u16], body: &[sock_filter], most: usize) -> Code {
    (0..most).fold(Code::new(), |rest, _| when(load, values, [body, &rest].concat()))
}
