//! The layout of pinned maps.

/// Pinned state has no file to keep as a fixture, so this is its layout and its settings.
#[test]
fn format_2_keeps_the_layout_of_format_1() {
    use std::mem::offset_of;

    use roce_common::control::{Bank, Control, FORMAT_VERSION};
    use roce_common::table::Slot;
    let control = [
        offset_of!(Control, free_ends),
        offset_of!(Control, cells),
        offset_of!(Control, banks),
        size_of::<Bank>(),
    ];
    let slot = [
        offset_of!(Slot, cached),
        offset_of!(Slot, own),
        offset_of!(Slot, events),
        offset_of!(Slot, incarnation),
    ];
    assert_eq!(
        (FORMAT_VERSION, control, slot),
        (2, [72, 616, 238_184, 356_384], [48, 64, 192, 244])
    );
    let settings: roce_enforce::datapath::DatapathSettings =
        serde_json::from_str(include_str!("../../formats/pinned-settings-1.json")).unwrap();
    assert_eq!(settings.policy().unwrap().roce.dscp.value(), 40);
}
