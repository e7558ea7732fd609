#![no_main]

use roce_audit::switch::Switch;
use roce_model::listing::Listing;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(switch) = Switch::parse(text) {
        let _ = switch.check(&[], &Default::default(), Listing::Whole);
    }
});
