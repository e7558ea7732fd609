//! Whether RoCE's priority has bandwidth to send, and a buffer to receive.

use roce_model::flows::Ets;
use roce_model::host::{Dcb, Stage};
use roce_model::policy::priority_list;
use roce_model::text::bit_rate;
use roce_model::{Finding, Status};

use super::Link;
use crate::audit::kinds;

impl Link<'_> {
    pub(super) fn ets(&self) -> Finding {
        let priority = self.policy.roce.priority;
        let dcb = self.link.dcb.as_ref().filter(|dcb| !dcb.lacks_ets());
        let is_among_the_rest = self.driver.order.contains(&Stage::FirstEts)
            && dcb.is_some_and(|dcb| dcb.lacks_class_for(self.policy));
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
            format!("dcb maxrate set dev {} tc-maxrate all:0", self.word())
        } else if is_among_the_rest
            || self.needs_ets_first()
            || self.driver.order.contains(&Stage::SharesAfterDscp)
        {
            "rocemark apply".into()
        } else {
            format!(
                "give that class a share: dcb ets set dev {} tc-bw CLASS:PERCENT ...",
                self.word()
            )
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

    /// `None` while RoCE's priority is not lossless, and where the driver shows no buffers.
    pub(super) fn receive_buffer(&self, dcb: &Dcb) -> Option<Finding> {
        let priority = self.policy.roce.priority;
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
        let severity = if bytes == 0 { Status::Fail } else { Status::Warn };
        let what = format!("the receive buffer of priority {priority}");
        let finding = self
            .compare(kinds::RECEIVE_BUFFER, &what, "dcbnl", severity)
            .judge(Some((found, bytes > 0 && lossy == 0)), "one for lossless priorities alone");
        Some(finding.fix(format!(
            "dcb buffer set dev {} prio-buffer {priority}:BUFFER buffer-size BUFFER:BYTES",
            self.word()
        )))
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
        Some(finding.fix(format!("dcb pfc set dev {} delay {wanted}", self.word())))
    }

    fn metres(&self, dcb: &Dcb) -> Option<u16> {
        dcb.pfc_delay.filter(|delay| self.driver.has_cable_length && *delay > 0)
    }
}
