//! One end of an RC connection, which is made as a job makes its own, and writes zeros to the other.

use std::ptr::null_mut;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::device::{Device, PolledQp};
use super::{Destination, abi, done};

/// An ACK may take 4.096 µs times two to this power, which is a quarter of a second.
const ACK_TIMEOUT: u8 = 16;
const RETRIES: u8 = 3;
/// The retries have run out by then, unless the port is paused, or its firmware waits longer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_PAUSE: Duration = Duration::from_micros(200);

/// What the other end must know of this one.
#[derive(Clone, Copy)]
pub struct Remote {
    pub qp: u32,
    address: u64,
    key: u32,
}

pub struct Connection {
    polled: PolledQp,
    port: u8,
    gid_index: u8,
}

impl Connection {
    /// The most that one write can carry.
    pub const MAX_WRITE: usize = 64 << 10;

    pub fn open(device: &str, port: u8, gid_index: u8) -> Result<Self> {
        let access = abi::ACCESS_LOCAL_WRITE | abi::ACCESS_REMOTE_WRITE;
        let device = Device::open(device, Self::MAX_WRITE, access)?;
        let mut polled = PolledQp::new(device, abi::QPT_RC, 1, 1)?;
        let attributes = abi::QpAttributes {
            qp_state: abi::QPS_INIT,
            port_num: port,
            qp_access_flags: abi::ACCESS_REMOTE_WRITE,
            ..Default::default()
        };
        let mask = abi::QP_PKEY_INDEX | abi::QP_PORT | abi::QP_ACCESS_FLAGS;
        polled.modify(attributes, mask, "prepare an RC queue pair")?;
        Ok(Self { polled, port, gid_index })
    }

    pub fn remote(&self) -> Remote {
        let PolledQp { device, qp, .. } = &self.polled;
        // SAFETY: the queue pair lives as long as `self`.
        let qp = unsafe { (**qp).qp_num };
        Remote { qp, address: device.at(0) as u64, key: device.remote_key() }
    }

    /// Both PSNs start at 0. `mtu` is one of RoCE's, from 256 to 4096.
    pub fn connect(&mut self, route: Destination, peer: Remote, mtu: u32) -> Result<()> {
        let receiving = abi::QpAttributes {
            qp_state: abi::QPS_RTR,
            path_mtu: abi::MTU_256 + (mtu / 256).max(1).ilog2(),
            dest_qp_num: peer.qp,
            ah_attr: route.attributes(self.port, self.gid_index),
            max_dest_rd_atomic: 1,
            ..Default::default()
        };
        let path = abi::QP_AV | abi::QP_PATH_MTU | abi::QP_DEST_QPN;
        let mask = path | abi::QP_RQ_PSN | abi::QP_MAX_DEST_RD_ATOMIC | abi::QP_MIN_RNR_TIMER;
        self.polled.modify(receiving, mask, "connect an RC queue pair")?;
        let sending = abi::QpAttributes {
            qp_state: abi::QPS_RTS,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            max_rd_atomic: 1,
            ..Default::default()
        };
        let retries = abi::QP_TIMEOUT | abi::QP_RETRY_CNT | abi::QP_RNR_RETRY;
        let mask = retries | abi::QP_SQ_PSN | abi::QP_MAX_QP_RD_ATOMIC;
        self.polled.modify(sending, mask, "start an RC queue pair")
    }

    /// Returns once the peer has acknowledged it. After an error the connection is of no more use.
    pub fn write(&mut self, peer: Remote, bytes: usize) -> Result<()> {
        ensure!(bytes <= Self::MAX_WRITE, "{bytes} bytes do not fit one write");
        let entry = self.polled.device.entry(0, bytes);
        let mut request = abi::WriteRequest {
            sg_list: &raw const entry,
            num_sge: 1,
            opcode: abi::WR_RDMA_WRITE,
            remote_addr: peer.address,
            rkey: peer.key,
            ..Default::default()
        };
        // SAFETY: the request is an `ibv_send_wr`, and its bytes are registered.
        let code = unsafe {
            let post = (*self.polled.device.context).post_send;
            post(self.polled.qp, (&raw mut request).cast(), &mut null_mut())
        };
        done(code, "post a write")?;
        let deadline = Instant::now() + WRITE_TIMEOUT;
        loop {
            let is_late = Instant::now() > deadline;
            match self.polled.poll()?.pop().map(|completed| completed.status) {
                Some(0) => return Ok(()),
                None if !is_late => std::thread::sleep(POLL_PAUSE),
                Some(abi::WC_RETRY_EXC_ERR) | None => bail!("a write was not acknowledged"),
                Some(status) => bail!("a write ended with status {status}"),
            }
        }
    }
}
