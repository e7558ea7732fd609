//! How the libraries read a number, which is seldom how it was meant.

/// C's `strtoll`: the digits that a text starts with, or `None`. Base 0 goes by the prefix.
pub fn strtoll(text: &str, base: u32) -> Option<i64> {
    let text = text.trim_start();
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let hexadecimal = digits.strip_prefix("0x").or(digits.strip_prefix("0X"));
    let (base, digits) = match hexadecimal {
        Some(rest) if base == 0 && rest.starts_with(|c: char| c.is_ascii_hexdigit()) => (16, rest),
        _ if base == 0 && digits.starts_with('0') => (8, digits),
        _ => (10, digits),
    };
    let end = digits.find(|c: char| !c.is_digit(base)).unwrap_or(digits.len());
    (end > 0).then(|| sign * i64::from_str_radix(&digits[..end], base).unwrap_or(i64::MAX))
}

/// What a variable is read as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Number {
    /// The library chooses.
    Automatic,
    Is(i64),
    /// The library refuses to start.
    Invalid,
}

pub fn read(variable: &str, value: &str) -> Number {
    if variable.starts_with("UCX_") {
        return of_ucx(value);
    }
    // NCCL 2.30, src/misc/param.cc, `ncclLoadParam`: a word is 0.
    let no_digits = if variable.starts_with("NCCL_") { Number::Is(0) } else { Number::Invalid };
    // Mooncake reads it with `std::stoi`.
    match strtoll(value, if variable.starts_with("MC_") { 10 } else { 0 }) {
        Some(-1) => Number::Automatic,
        Some(number) => Number::Is(number),
        None => no_digits,
    }
}

/// A class as NCCL 2.32 reads it: decimal with nothing after it, or else as if it were not set.
/// That is its `ncclIntegerParser`, which 2.30 has in src/include/param/parser_default.h and does
/// not use for classes yet.
pub fn of_newer_nccl(value: &str) -> Option<u8> {
    value.trim_start().parse().ok()
}

/// UCX 1.22, src/ucs/config/parser.c, `ucs_config_sscanf_ulunits`: decimal only, and `inf` is -1.
fn of_ucx(value: &str) -> Number {
    match (value.to_lowercase().as_str(), strtoll(value, 10)) {
        ("auto", _) | (_, Some(-2)) => Number::Automatic,
        ("inf", _) => Number::Is(-1),
        (_, Some(number)) => Number::Is(number),
        (_, None) => Number::Invalid,
    }
}
