//! The maps. User space sets the sizes that are 1 here, and reads the arrays through `mmap`.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray};
use roce_common::control::{Control, Link, MAX_INTERFACES};
use roce_common::count::Tally;
use roce_common::order::{Gaps, Order};
use roce_common::packet::Packet;
use roce_common::parse::Layer;
use roce_common::shared::Shared64;
use roce_common::table::{Bucket, Slot};
use roce_common::tenant::{self, TenantRules};
use roce_common::totals::CELLS;

#[map(name = "rocemark_ctl")]
pub static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map(name = "rocemark_links")]
pub static LINKS: HashMap<u64, Link> =
    HashMap::with_max_entries(2 * (MAX_INTERFACES + 1), BPF_F_NO_PREALLOC);

roce_ebpf::tenant_maps!();

#[map(name = "rocemark_index")]
pub static INDEX: Array<Bucket> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map(name = "rocemark_slots")]
pub static SLOTS: Array<Slot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map(name = "rocemark_order")]
pub static ORDER: Array<Order> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map(name = "rocemark_gaps")]
pub static GAPS: Array<Gaps> = Array::with_max_entries(1, 0);

/// A ring of the numbers of free slots.
#[map(name = "rocemark_free")]
pub static FREE: Array<Shared64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// [`CELLS`] cells for each CPU. A per-CPU array would do, but cannot be mapped.
#[map(name = "rocemark_totals")]
static TOTALS: Array<Tally> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The slow path's working memory. The verifier does not follow values through a map, so the many
/// ways through the parser join again before the rules, and need not be verified one by one.
#[repr(C)]
pub struct Scratch {
    pub packet: Packet,
    pub link: Link,
    pub tenant: TenantRules,
    pub layer: Layer,
    pub header: [u8; 40],
}

#[map(name = "rocemark_tmp")]
pub static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

/// The CPU that runs this program. XDP and tc run with bottom halves off, so no other run can
/// interrupt this one there: what a CPU owns needs no locked instruction.
#[derive(Clone, Copy)]
pub struct Cpu(pub u32);

impl Cpu {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments and cannot fail.
        Self(unsafe { bpf_get_smp_processor_id() })
    }

    #[inline(always)]
    pub fn totals(self, cell: u32) -> Option<&'static Tally> {
        TOTALS.get(self.0 * CELLS + cell)
    }
}
