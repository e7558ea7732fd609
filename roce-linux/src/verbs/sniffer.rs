//! A few frames of a hardware port, from the NIC's own sniffer.
//!
//! It takes the steps of `tcpdump -i mlx5_0` (libpcap 1.10, `rdmasniff_activate`), which the tcpdump
//! of many distributions is built without. The NIC copies all of the port's frames, in both
//! directions (Linux 6.12, mlx5/fs.c, `create_sniffer_rule`), so it is for a port that is quiet.

use std::ptr::null_mut;

use anyhow::{Context as _, Result};

use super::abi::{self, Opaque};
use super::device::{Device, PolledQp};
use super::{done, made};

/// Each is used once. Later frames are dropped from the copy.
const SLOTS: usize = 128;
/// A frame that does not fit ends the queue pair, so this is more than any MTU of mlx5.
const SLOT_BYTES: usize = 10_240;
/// Enough for the transport header behind two VLAN tags and IPv6.
const KEPT_BYTES: usize = 128;

pub struct Sniffer {
    polled: PolledQp,
    flow: Opaque,
    destroy_flow: unsafe extern "C" fn(Opaque) -> i32,
}

impl Sniffer {
    /// It needs CAP_NET_RAW.
    pub fn open(device: &str, port: u8) -> Result<Self> {
        let device = Device::open(device, SLOTS * SLOT_BYTES, abi::ACCESS_LOCAL_WRITE)?;
        let context = device.context;
        // SAFETY: the context is open.
        let (create_flow, destroy_flow) = unsafe { abi::Extension::of(context) }
            .and_then(|extension| extension.ibv_create_flow.zip(extension.ibv_destroy_flow))
            .context("this libibverbs has no flow steering")?;
        let mut polled = PolledQp::new(device, abi::QPT_RAW_PACKET, 0, SLOTS as u32)?;
        for (qp_state, mask) in [(abi::QPS_INIT, abi::QP_PORT), (abi::QPS_RTR, 0)] {
            let attributes = abi::QpAttributes { qp_state, port_num: port, ..Default::default() };
            polled.modify(attributes, mask, "start a raw queue pair")?;
        }
        for slot in 0..SLOTS {
            let entry = polled.device.entry(slot * SLOT_BYTES, SLOT_BYTES);
            let mut request = abi::ReceiveRequest {
                wr_id: slot as u64,
                next: null_mut(),
                sg_list: &raw const entry,
                num_sge: 1,
            };
            // SAFETY: the slot is registered, and is not read until its completion.
            let code =
                unsafe { ((*context).post_recv)(polled.qp, &raw mut request, &mut null_mut()) };
            done(code, "post a receive")?;
        }
        let size = size_of::<abi::FlowAttributes>() as u16;
        let mut rule =
            abi::FlowAttributes { kind: abi::FLOW_ATTR_SNIFFER, size, port, ..Default::default() };
        // SAFETY: the queue pair is alive, and the rule says that nothing follows it.
        let flow = made(unsafe { create_flow(polled.qp, &raw mut rule) }, "start the sniffer")?;
        Ok(Self { polled, flow, destroy_flow })
    }

    /// The start and the length of each frame since the last call.
    pub fn frames(&mut self) -> Result<Vec<(Vec<u8>, u32)>> {
        let completed = self.polled.poll()?;
        let whole = completed.into_iter().filter(|it| it.status == 0 && it.slot < SLOTS);
        Ok(Vec::from_iter(whole.map(|frame| {
            let slot = self.polled.device.at(frame.slot * SLOT_BYTES);
            // SAFETY: the NIC has finished with the slot, which is larger than what is read.
            let start = unsafe { slot.cast::<[u8; KEPT_BYTES]>().read() };
            (start[..KEPT_BYTES.min(frame.byte_len as usize)].to_vec(), frame.byte_len)
        })))
    }
}

impl Drop for Sniffer {
    fn drop(&mut self) {
        // SAFETY: it is freed once, and before its queue pair.
        unsafe { (self.destroy_flow)(self.flow) };
    }
}
