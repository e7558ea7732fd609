//! Reads files from outside, however they were saved.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use roce_model::text::printable_path;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Compressors that are recognised only to name the program that undoes them.
const OTHER_MAGICS: [(&[u8], &str); 4] = [
    (b"\xfd7zX", "xzcat"),
    (b"BZh", "bzcat"),
    (b"\x04\x22\x4d\x18", "lz4cat"),
    (b"PK\x03\x04", "unzip -p"),
];

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> Result<File> {
    let name = printable_path(path);
    if path == Path::new("-") {
        return Ok(std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?.into());
    }
    let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
    ensure!(!file.metadata()?.is_dir(), "{name} is a directory: name a file in it");
    Ok(file)
}

/// Undoes gzip or zstd compression, recognised by content.
pub fn decompress<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    if let Some((_, tool)) = OTHER_MAGICS.iter().find(|(start, _)| magic.starts_with(start)) {
        let fix = format!("only gzip and zstd are read: unpack it with {tool} first");
        return Err(io::Error::new(io::ErrorKind::InvalidData, fix));
    }
    // pzstd starts with a skippable frame.
    let is_zstd = magic == ZSTD_MAGIC || matches!(magic[..], [0x50..=0x5f, 0x2a, 0x4d, 0x18]);
    let is_gzip = magic.starts_with(&GZIP_MAGIC);
    let input = Cursor::new(magic).chain(input);
    Ok(if is_gzip {
        Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(1 << 16, input)))
    } else if is_zstd {
        Box::new(zstd::Decoder::new(input)?)
    } else {
        Box::new(input)
    })
}

/// Reads a text file of at most `limit` bytes, after decompression.
pub fn read(path: &Path, limit: usize) -> Result<String> {
    read_from(open(path)?, path, limit)
}

/// The same for what has been opened.
pub fn read_from(file: impl Read, path: &Path, limit: usize) -> Result<String> {
    let name = printable_path(path);
    let mut bytes = Vec::new();
    decompress(file)
        .and_then(|input| input.take(limit as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= limit,
        "{name} is larger than the limit of {} KiB for this kind of file: is it the right one?",
        limit / 1024
    );
    Ok(decode(&bytes))
}

/// UTF-8 or UTF-16, with or without a byte order mark, or else Windows-1252. Lines end in LF.
pub fn decode(bytes: &[u8]) -> String {
    let guess = match bytes {
        [1..=0x7f, 0, ..] => encoding_rs::UTF_16LE,
        [0, 1..=0x7f, ..] => encoding_rs::UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => encoding_rs::UTF_8,
        _ => encoding_rs::WINDOWS_1252,
    };
    let (text, ..) = guess.decode(bytes);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let utf16 = |swap: bool, bom: &str| -> Vec<u8> {
            let text = format!("{bom}a = \"é\"\r\n");
            let units = text.encode_utf16();
            units
                .flat_map(|unit| if swap { unit.to_be_bytes() } else { unit.to_le_bytes() })
                .collect()
        };
        for saved in [
            "\u{feff}a = \"é\"\r\n".into(),
            b"a = \"\xe9\"\r".to_vec(),
            utf16(false, "\u{feff}"),
            utf16(true, "\u{feff}"),
            utf16(false, ""),
        ] {
            assert_eq!(decode(&saved), "a = \"é\"\n");
        }
    }
}
