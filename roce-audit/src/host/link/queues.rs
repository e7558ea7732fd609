//! Whether each of RoCE's priorities has bandwidth to send, and a buffer to receive.

use roce_model::flows::Ets;
use roce_model::host::{Dcb, Stage};
use roce_model::policy::priority_list;
use roce_model::text::bit_rate;
use roce_model::{Finding, Fix, Rocemark, Status, fix};

use super::LinkCheck;
use crate::kinds;

/// What mlx5 assumes: the slowest link that it sizes a buffer for, and the cable until it is told.
const LEAST_GIGABITS: u64 = 40;
const DEFAULT_METRES: u16 = 7;
const ETHERNET_MTU: u32 = 1500;
/// The slowest link of a GPU cluster. A buffer too small for it passes only at a known rate.
const USUAL_GIGABITS: u64 = 100;

impl LinkCheck<'_> {
    pub(super) fn ets(&self, priority: u8) -> Finding {
        let dcb = self.link.dcb.as_ref().filter(|dcb| !dcb.lacks_ets());
        let is_among_the_rest = self.driver.order.contains(&Stage::FirstEts)
            && dcb.is_some_and(|dcb| dcb.lacks_class_for(priority, self.policy));
        let share = dcb.and_then(|dcb| dcb.ets).map(|ets| {
            let class = usize::from(ets.classes[usize::from(priority)] & 7);
            let share = match ets.algorithms[class] {
                Ets::SHARED => format!("{}%", ets.bandwidth[class]),
                _ => "not limited".into(),
            };
            let mut found = format!("{share} in traffic class {class}");
            let limit = dcb.and_then(|dcb| dcb.max_rates).map_or(0, |rates| rates[class]);
            if limit > 0 {
                found =
                    format!("at most {} in traffic class {class}", bit_rate(1e3 * limit as f64));
            }
            if is_among_the_rest {
                found += ", which PFC makes lossless for all ordinary traffic";
            }
            (found, !ets.starves(priority) && limit == 0 && !is_among_the_rest)
        });
        let ets = dcb.and_then(|dcb| dcb.ets);
        let severity =
            if ets.is_some_and(|ets| ets.starves(priority)) { Status::Fail } else { Status::Warn };
        let is_limited = ets.zip(dcb.and_then(|dcb| dcb.max_rates)).is_some_and(|(ets, rates)| {
            rates[usize::from(ets.classes[usize::from(priority)] & 7)] > 0
        });
        let fix = if is_limited {
            Fix::verbatim(format!("dcb maxrate set dev {} tc-maxrate all:0", self.word()))
        } else if is_among_the_rest
            || self.needs_ets_first()
            || self.driver.order.contains(&Stage::SharesAfterDscp)
        {
            Rocemark::Apply.bare().into()
        } else {
            let command = format!("dcb ets set dev {} tc-bw CLASS:PERCENT ...", self.word());
            fix!["give that class a share: ", Fix::verbatim(command)]
        };
        self.compare(
            kinds::ETS,
            &format!("the bandwidth of priority {priority}"),
            "dcbnl",
            severity,
        )
        .judge(share, "more than 0%")
        .fix(self.with_dcb(fix))
    }

    /// `None` while the priority is not lossless, and where the driver shows no buffers.
    pub(super) fn receive_buffer(&self, dcb: &Dcb, priority: u8) -> Option<Finding> {
        let lossless = dcb.pfc.filter(|lossless| lossless >> priority & 1 != 0)?;
        let buffers = dcb.buffers?;
        let buffer = buffers.of_priority[usize::from(priority)];
        let bytes = *buffers.bytes.get(usize::from(buffer))?;
        let sharing =
            buffers.of_priority.iter().rfold(0, |bits, its| bits << 1 | u8::from(*its == buffer));
        let lossy = sharing & !lossless;
        let mut found = format!("{bytes} bytes");
        if let Some(metres) = self.metres(dcb) {
            found += &format!(", with the cable given as {metres} m");
        }
        if lossy != 0 {
            found += &format!(", shared with the lossy priorities {}", priority_list(lossy));
        }
        let gigabits = self.gigabits();
        let least = self.least_buffer(dcb, gigabits.unwrap_or(0));
        let (severity, wanted) = if u64::from(bytes) < least {
            (
                Status::Fail,
                format!("{least} bytes or more, for a packet and what arrives after a pause"),
            )
        } else if gigabits.is_none()
            && lossy == 0
            && u64::from(bytes) < self.least_buffer(dcb, USUAL_GIGABITS)
        {
            (
                Status::Unknown,
                format!("more if the link has {USUAL_GIGABITS} Gb/s, and its rate is not known"),
            )
        } else {
            let status = if lossy == 0 { Status::Pass } else { Status::Warn };
            (status, "one for lossless priorities alone".into())
        };
        let what = format!("the receive buffer of priority {priority}");
        let finding = self
            .compare(kinds::RECEIVE_BUFFER, &what, "dcbnl", severity)
            .judge(Some((found, severity == Status::Pass)), wanted);
        Some(finding.fix(Fix::verbatim(format!(
            "dcb buffer set dev {} prio-buffer {priority}:BUFFER buffer-size BUFFER:BYTES",
            self.word()
        ))))
    }

    /// A bond's rate may be that of all its members.
    fn gigabits(&self) -> Option<u64> {
        let of_member = self.link.member_mbps.map(|megabits| u64::from(megabits) / 1000);
        of_member.or_else(|| Some(self.port.gigabits()? as u64 / self.port.links.len() as u64))
    }

    /// The smallest lossless buffer that mlx5, the only NIC driver that shows them, would set itself
    /// (Linux, mlx5/core/en/port_buffer.c, `calculate_xoff` and `update_xoff_threshold`).
    fn least_buffer(&self, dcb: &Dcb, gigabits: u64) -> u64 {
        let told = self.metres(dcb).unwrap_or(DEFAULT_METRES);
        let metres = u64::from(told.max(self.policy.host.cable_length.unwrap_or(0)));
        let mtu = u64::from(
            self.link.mtu.or(self.port.mtu).or(self.policy.host.mtu).unwrap_or(ETHERNET_MTU),
        );
        let after_a_pause = (301 + 216 * metres / 100).saturating_mul(gigabits.max(LEAST_GIGABITS));
        after_a_pause.saturating_add(272 * mtu / 100 + mtu)
    }

    /// `None` unless the policy says how long the cables are.
    pub(super) fn cable_length(&self, dcb: &Dcb) -> Option<Finding> {
        let wanted = self.policy.host.cable_length?;
        let found = self.metres(dcb).map(|metres| (format!("{metres} m"), metres >= wanted))?;
        let finding = self
            .compare(
                kinds::CABLE_LENGTH,
                "the cable length that the driver was told",
                "dcbnl",
                Status::Fail,
            )
            .judge(Some(found), format!("{wanted} m or more"));
        Some(finding.fix(Fix::verbatim(format!("dcb pfc set dev {} delay {wanted}", self.word()))))
    }

    fn metres(&self, dcb: &Dcb) -> Option<u16> {
        dcb.pfc_delay.filter(|delay| self.driver.has_cable_length && *delay > 0)
    }
}
