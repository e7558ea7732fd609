use roce_model::flows::{Application, Dcbx, Ets, Pfc};

use super::*;

pub fn cases() -> Vec<Case> {
    let station = || Dcbx {
        origin: origin(SourceKind::Capture),
        sender: MAC,
        pfc: None,
        ets: None,
        applications: Vec::new(),
    };
    let pfc = |enabled| Dcbx { pfc: Some(Pfc { willing: false, enabled }), ..station() };
    let ets = |algorithm, share| {
        let ets = Ets { classes: [0; 8], bandwidth: [share; 8], algorithms: [algorithm; 8] };
        Dcbx { ets: Some(ets), ..station() }
    };
    let maps = |selector, protocol, priority| Dcbx {
        applications: vec![Application { selector, protocol, priority }],
        ..station()
    };
    vec![
        fires("PFC on priority 4 alone", pfc(0x10), Fail, STATION).saying("PFC is on for 4"),
        silent("PFC on priorities 3 and 4", pfc(0x18)),
        fires("no bandwidth", ets(Ets::SHARED, 0), Fail, STATION).saying("no bandwidth"),
        silent("1% of the bandwidth", ets(Ets::SHARED, 1)),
        silent("strict priority needs no share", ets(Ets::STRICT, 0)),
        fires("DSCP 26 on priority 4", maps(Application::DSCP, 26, 4), Fail, STATION)
            .saying("DSCP 26 maps to priority 4"),
        silent("DSCP 26 on priority 3", maps(Application::DSCP, 26, 3)),
        fires("the CNPs' DSCP on priority 3", maps(Application::DSCP, 48, 3), Fail, STATION),
        fires("RoCE's UDP port on priority 4", maps(Application::UDP_PORT, 4791, 4), Fail, STATION),
        silent("another UDP port on priority 4", maps(Application::UDP_PORT, 4789, 4)),
    ]
}
