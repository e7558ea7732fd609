//! The part of libibverbs that probing needs (rdma-core 44, infiniband/verbs.h).
//!
//! A test compares each size and offset with the real header's.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use libloading::Library;

pub type Opaque = *mut c_void;

pub const QPT_RC: u32 = 2;
pub const QPT_UD: u32 = 4;
pub const QPT_RAW_PACKET: u32 = 8;
pub const QPS_INIT: u32 = 1;
pub const QPS_RTR: u32 = 2;
pub const QPS_RTS: u32 = 3;
pub const QP_STATE: c_int = 1;
pub const QP_ACCESS_FLAGS: c_int = 1 << 3;
pub const QP_PKEY_INDEX: c_int = 1 << 4;
pub const QP_PORT: c_int = 1 << 5;
pub const QP_QKEY: c_int = 1 << 6;
pub const QP_AV: c_int = 1 << 7;
pub const QP_PATH_MTU: c_int = 1 << 8;
pub const QP_TIMEOUT: c_int = 1 << 9;
pub const QP_RETRY_CNT: c_int = 1 << 10;
pub const QP_RNR_RETRY: c_int = 1 << 11;
pub const QP_RQ_PSN: c_int = 1 << 12;
pub const QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
pub const QP_MIN_RNR_TIMER: c_int = 1 << 15;
pub const QP_SQ_PSN: c_int = 1 << 16;
pub const QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
pub const QP_DEST_QPN: c_int = 1 << 20;
pub const MTU_256: u32 = 1;
pub const ACCESS_LOCAL_WRITE: c_int = 1;
pub const ACCESS_REMOTE_WRITE: c_int = 1 << 1;
pub const FLOW_ATTR_SNIFFER: u32 = 3;
pub const WC_RETRY_EXC_ERR: u32 = 12;
pub const WR_RDMA_WRITE: u32 = 0;
pub const WR_SEND: u32 = 2;
pub const WC_EX_WITH_BYTE_LEN: u64 = 1;
pub const WC_EX_WITH_SRC_QP: u64 = 1 << 3;
pub const WC_EX_WITH_COMPLETION_TIMESTAMP: u64 = 1 << 7;

/// Its start. Posting and polling are inline in the header, and go through these pointers.
#[repr(C)]
pub struct IbvContext {
    before: [usize; 12],
    pub poll_cq: unsafe extern "C" fn(Opaque, c_int, *mut Completion) -> c_int,
    pub req_notify_cq: unsafe extern "C" fn(Opaque, c_int) -> c_int,
    between: [usize; 12],
    pub post_send:
        unsafe extern "C" fn(*mut IbvQp, *mut SendRequest, *mut *mut SendRequest) -> c_int,
    pub post_recv:
        unsafe extern "C" fn(*mut IbvQp, *mut ReceiveRequest, *mut *mut ReceiveRequest) -> c_int,
    after: [usize; 5],
    descriptors: [c_int; 3],
    mutex: libc::pthread_mutex_t,
    /// All ones if an [`Extension`] lies before the context.
    pub abi_compat: usize,
}

/// The end of `verbs_context`, which lies just before its [`IbvContext`].
#[repr(C)]
pub struct Extension {
    pub create_cq_ex:
        Option<unsafe extern "C" fn(*mut IbvContext, *mut QueueAttributes) -> *mut IbvCq>,
    private: usize,
    pub query_device_ex: Option<
        unsafe extern "C" fn(*mut IbvContext, Opaque, *mut DeviceAttributes, usize) -> c_int,
    >,
    pub ibv_destroy_flow: Option<unsafe extern "C" fn(Opaque) -> c_int>,
    placeholder: usize,
    pub ibv_create_flow: Option<unsafe extern "C" fn(*mut IbvQp, *mut FlowAttributes) -> Opaque>,
    between: [usize; 8],
    /// Of the whole `verbs_context`. An older library's may start after these fields.
    pub sz: usize,
}

impl Extension {
    /// As the header's `verbs_get_ctx_op` finds it.
    ///
    /// # Safety
    ///
    /// The context is open, and stays so while the result is used.
    pub unsafe fn of<'a>(context: *mut IbvContext) -> Option<&'a Self> {
        let extension = context.cast::<Self>().wrapping_sub(1);
        let reach = size_of::<Self>() + size_of::<IbvContext>();
        // SAFETY: the extension is read only as far as it says it reaches.
        unsafe {
            ((*context).abi_compat == usize::MAX && (*extension).sz >= reach).then(|| &*extension)
        }
    }
}

#[repr(C)]
#[derive(Default)]
pub struct FlowAttributes {
    pub comp_mask: u32,
    pub kind: u32,
    pub size: u16,
    pub unused: [u8; 3],
    pub port: u8,
    pub flags: u32,
}

/// The start of `ibv_device_attr_ex`.
#[repr(C)]
#[derive(Default)]
pub struct DeviceAttributes {
    before: [[u64; 11]; 3],
    pub completion_timestamp_mask: u64,
    /// In kHz.
    pub hca_core_clock: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct QueueAttributes {
    pub cqe: u32,
    pub cq_context: Opaque,
    pub channel: *mut Channel,
    pub comp_vector: u32,
    pub wc_flags: u64,
    pub rest: [u64; 2],
}

/// The start of `ibv_cq_ex`, which can also be used as a plain completion queue's handle.
#[repr(C)]
pub struct IbvCq {
    before: [usize; 4],
    mutex: libc::pthread_mutex_t,
    cond: libc::pthread_cond_t,
    counts: [u32; 3],
    pub status: u32,
    pub wr_id: u64,
    pub start_poll: unsafe extern "C" fn(*mut IbvCq, *mut u32) -> c_int,
    pub next_poll: unsafe extern "C" fn(*mut IbvCq) -> c_int,
    pub end_poll: unsafe extern "C" fn(*mut IbvCq),
    unused: [usize; 2],
    pub read_byte_len: unsafe extern "C" fn(*mut IbvCq) -> u32,
    more_unused: [usize; 2],
    pub read_src_qp: unsafe extern "C" fn(*mut IbvCq) -> u32,
    also_unused: [usize; 4],
    pub read_completion_ts: unsafe extern "C" fn(*mut IbvCq) -> u64,
}

/// Its start.
#[repr(C)]
pub struct Channel {
    context: usize,
    pub fd: c_int,
}

/// Its start.
#[repr(C)]
pub struct Region {
    before: [u32; 9],
    pub lkey: u32,
    pub rkey: u32,
}

/// Its start.
#[repr(C)]
pub struct IbvQp {
    before: [u32; 13],
    pub qp_num: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct InitAttributes {
    pub qp_context: Opaque,
    pub send_cq: Opaque,
    pub recv_cq: Opaque,
    pub srq: Opaque,
    /// Send and receive requests, their scatter entries, and inline bytes.
    pub cap: [u32; 5],
    pub qp_type: u32,
    pub sq_sig_all: c_int,
}

#[repr(C, align(8))]
#[derive(Default)]
pub struct QpAttributes {
    pub qp_state: u32,
    pub cur_qp_state: u32,
    pub path_mtu: u32,
    pub path_mig_state: u32,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: c_int,
    pub cap: [u32; 5],
    pub ah_attr: AddressAttributes,
    pub alt_ah_attr: AddressAttributes,
    pub pkey_index: u16,
    pub unused: [u8; 4],
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub rest: [u8; 11],
}

#[repr(C, align(8))]
#[derive(Default)]
pub struct AddressAttributes {
    pub dgid: [u8; 16],
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub unused: [u8; 3],
    pub sl: u8,
    pub more_unused: [u8; 2],
    pub is_global: u8,
    pub port_num: u8,
}

#[repr(C)]
pub struct ScatterEntry {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct SendRequest {
    pub wr_id: u64,
    pub next: Opaque,
    pub sg_list: *const ScatterEntry,
    pub num_sge: c_int,
    pub opcode: u32,
    pub unused: [u32; 2],
    pub ah: Opaque,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
    pub rest: [u64; 9],
}

/// A [`SendRequest`] with the other member of its union.
#[repr(C)]
#[derive(Default)]
pub struct WriteRequest {
    pub wr_id: u64,
    pub next: Opaque,
    pub sg_list: *const ScatterEntry,
    pub num_sge: c_int,
    pub opcode: u32,
    pub unused: [u32; 2],
    pub remote_addr: u64,
    pub rkey: u32,
    pub rest: [u32; 19],
}

#[repr(C)]
pub struct ReceiveRequest {
    pub wr_id: u64,
    pub next: Opaque,
    pub sg_list: *const ScatterEntry,
    pub num_sge: c_int,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Completion {
    pub wr_id: u64,
    pub status: u32,
    unused: [u32; 2],
    pub byte_len: u32,
    more_unused: [u32; 2],
    pub src_qp: u32,
    rest: [u32; 3],
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Verbs {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: Library,
        }

        fn load() -> Result<Verbs, libloading::Error> {
            // SAFETY: the library's initialisers have no conditions. Each type is that of its
            // function in the header, and the library stays loaded beside the pointers.
            unsafe {
                let library = Library::new("libibverbs.so.1")?;
                Ok(Verbs { $($name: *library.get(concat!("ibv_", stringify!($name)))?,)* _library: library })
            }
        }
    };
}

functions! {
    get_device_list(*mut c_int) -> *mut Opaque;
    free_device_list(*mut Opaque);
    get_device_name(Opaque) -> *const c_char;
    open_device(Opaque) -> *mut IbvContext;
    close_device(*mut IbvContext) -> c_int;
    alloc_pd(*mut IbvContext) -> Opaque;
    dealloc_pd(Opaque) -> c_int;
    reg_mr(Opaque, *mut u8, usize, c_int) -> *mut Region;
    dereg_mr(*mut Region) -> c_int;
    create_comp_channel(*mut IbvContext) -> *mut Channel;
    destroy_comp_channel(*mut Channel) -> c_int;
    create_cq(*mut IbvContext, c_int, Opaque, *mut Channel, c_int) -> Opaque;
    destroy_cq(Opaque) -> c_int;
    get_cq_event(*mut Channel, *mut Opaque, *mut Opaque) -> c_int;
    ack_cq_events(Opaque, u32);
    create_qp(Opaque, *mut InitAttributes) -> *mut IbvQp;
    modify_qp(*mut IbvQp, *mut QpAttributes, c_int) -> c_int;
    destroy_qp(*mut IbvQp) -> c_int;
    create_ah(Opaque, *mut AddressAttributes) -> Opaque;
    destroy_ah(Opaque) -> c_int;
}

/// Loads the library at the first call, so that every other command runs without it.
pub fn verbs() -> Result<&'static Verbs> {
    static VERBS: OnceLock<Result<Verbs, String>> = OnceLock::new();
    VERBS.get_or_init(|| load().map_err(|error| error.to_string())).as_ref().map_err(|why| {
        anyhow!(
            "probing needs libibverbs ({why}): install libibverbs1 and ibverbs-providers on Debian \
             and Ubuntu, or libibverbs on RHEL"
        )
    })
}
