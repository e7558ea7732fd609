//! Reads files from outside, however they were saved.

use std::fs::File;
use std::io::{self, BufReader, Cursor, IsTerminal, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use roce_model::text::printable_path;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Other compressed formats, and UTF-16 that is read as UTF-8, have a NUL among their first bytes.
const SNIFFED_BYTES: usize = 64;
pub const NOT_TEXT: &str = "is not text: unpack it unless it is gzip or zstd, or save it as UTF-8";

/// zstd's window, as a power of two: its own limit, which `--long` and `--ultra -22` reach.
const WINDOW_BITS: u32 = 27;
/// Inside an archive, where the windows add up. `--ultra -20` reaches it.
const INNER_WINDOW_BITS: u32 = 25;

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

/// Only such a file can be read twice.
pub fn is_regular(file: &Path) -> bool {
    file != Path::new("-") && file.is_file()
}

/// The same as [`open`], for a command that takes a paste, which may be typed at a terminal.
pub fn open_or_ask(path: &Path) -> Result<Box<dyn Read>> {
    let mut file = open(path)?;
    if !file.is_terminal() {
        return Ok(Box::new(file));
    }
    log::info!("paste the text, then press Enter and Ctrl-D");
    // A terminal ends only once, and a second read would wait for more.
    let mut pasted = Vec::new();
    file.read_to_end(&mut pasted)?;
    Ok(Box::new(Cursor::new(pasted)))
}

/// Undoes gzip or zstd compression, recognised by content.
pub fn decompress<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    decompress_at(0, input)
}

/// The same for a file that lies so many archives deep.
pub fn decompress_at<'a>(depth: u8, mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let (is_zstd, is_gzip) = (is_zstd(&magic), magic.starts_with(&GZIP_MAGIC));
    let input = Cursor::new(magic).chain(input);
    Ok(if is_gzip {
        Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(1 << 16, input)))
    } else if is_zstd {
        let mut decoder = zstd::Decoder::new(input)?;
        decoder.window_log_max(if depth == 0 { WINDOW_BITS } else { INNER_WINDOW_BITS })?;
        Box::new(Zstd(decoder))
    } else {
        Box::new(input)
    })
}

/// Whether [`decompress`] would unpack this regular file. Its position stays.
pub fn is_compressed(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && (is_zstd(&magic) || magic.starts_with(&GZIP_MAGIC))
}

/// pzstd starts with a skippable frame.
fn is_zstd(magic: &[u8]) -> bool {
    magic == ZSTD_MAGIC || matches!(magic, [0x50..=0x5f, 0x2a, 0x4d, 0x18])
}

struct Zstd<R>(R);

impl<R: Read> Read for Zstd<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).map_err(|error| {
            // zstd's words for a window above the limit, and for one that cannot be allocated.
            if !error.to_string().contains(" memory") {
                return error;
            }
            io::Error::other("its zstd window is too large: unpack it with `zstd -d --long=31`")
        })
    }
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
    let text = decode(&bytes);
    ensure!(!is_binary(&text), "{name} {NOT_TEXT}");
    Ok(text)
}

/// Whether `text` was decoded from something that is not text in a known encoding.
pub fn is_binary(text: &str) -> bool {
    text.bytes().take(SNIFFED_BYTES).any(|byte| byte == 0)
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Lines end in LF.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into() }
}

/// Decodes the same encodings piece by piece.
pub fn decoder() -> encoding_rs::Decoder {
    encoding_rs::UTF_8.new_decoder()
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
            "a = \"é\"\r".into(),
            utf16(false, "\u{feff}"),
            utf16(true, "\u{feff}"),
        ] {
            assert_eq!(decode(&saved), "a = \"é\"\n");
        }
    }

    #[test]
    fn what_is_not_text_is_refused_with_the_remedy() {
        for bytes in [&b"\xfd7zXZ\0\0\x04"[..], b"PK\x03\x04\x14\0", b"a\0=\0", b"\0a\0="] {
            let error = read_from(bytes, Path::new("file"), 100).unwrap_err().to_string();
            assert!(error.starts_with("file is not text: unpack it"), "{error}");
        }
    }
}
