#![no_main]

use roce_model::listing::Listing;
use rocemark::audit::switch::Switch;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(switch) = Switch::parse(text) {
        let _ = switch.check(&[], &Default::default(), Listing::Whole);
    }
});
