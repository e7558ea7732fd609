//! Our dcbnl requests against those of iproute2.

use roce_linux::dcb;
use roce_model::flows::Application;

use crate::support::hosts::assert_sends;
use crate::support::*;

#[test]
fn dcb_requests_are_iproute2s_byte_for_byte() {
    need!(root, "dcb", "strace");
    let _lab = Lab::new();
    let entry = Application { selector: Application::DSCP, protocol: 26, priority: 3 };
    assert_sends(&format!("dcb pfc show dev {TX}"), &dcb::get_request(TX));
    assert_sends(
        &format!("dcb app add dev {TX} dscp-prio 26:3"),
        &dcb::application_request(TX, entry, true),
    );
    assert_sends(
        &format!("dcb app del dev {TX} dscp-prio 26:3"),
        &dcb::application_request(TX, entry, false),
    );
}
