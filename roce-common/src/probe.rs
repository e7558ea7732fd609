//! What the queue pair probe and its loader exchange.

pub const LAYOUT_MAP: &str = "rocemark_layout";
pub const EVENT_MAP: &str = "rocemark_qps";

/// Byte offsets in the running kernel. With these the one object serves every kernel and CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Layout {
    /// In `pt_regs`: the queue pair, its new attributes, and the mask that says which are set.
    pub arguments: [u32; 3],
    /// In `ib_qp`.
    pub qp_number: u32,
    pub qp_device: u32,
    /// In `ib_device`.
    pub device_name: u32,
    /// In `ib_qp_attr`.
    pub peer_qp: u32,
    pub peer_gid: u32,
    pub traffic_class: u32,
}

/// A queue pair was given the path to its peer.
#[derive(Clone, Copy, Debug)]
// The compiler clears it eight bytes at a time, and the verifier wants those aligned.
#[repr(C, align(8))]
pub struct Connected {
    pub pid: u32,
    pub qp: u32,
    pub peer_qp: u32,
    pub traffic_class: u32,
    pub comm: [u8; 16],
    pub peer_gid: [u8; 16],
    pub device: [u8; 64],
}

const _: () = assert!(size_of::<Connected>() == 112, "an event must have no padding");

impl Connected {
    pub const EMPTY: Self = Self {
        pid: 0,
        qp: 0,
        peer_qp: 0,
        traffic_class: 0,
        comm: [0; _],
        peer_gid: [0; _],
        device: [0; _],
    };
}
