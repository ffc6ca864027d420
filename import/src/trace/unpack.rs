//! Takes the compression and the tar archive off a trace file. Each is recognised by its first
//! bytes, whatever the file is called.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use ssdrig_model::text::printable;
use ssdrig_model::units::{KIB, MIB};

/// The most memory that a file can ask a decompressor to use. The highest settings of `xz` and
/// `zstd` need 64 MiB and 128 MiB.
const MAX_WINDOW_BYTES: u64 = 256 * MIB;

/// A published trace has at most three layers: a compressed file in a compressed archive. Any more
/// are left on, and the file is then refused because it is not text.
const MAX_LAYERS: usize = 3;

const BUFFER_BYTES: usize = 64 << 10;
const TAR_BLOCK_BYTES: u64 = 512;

type Source = Box<dyn Read + Send>;

/// Returns the contents of `source`, unpacked.
pub(super) fn unpack(mut source: Source) -> io::Result<Source> {
    for _ in 0..MAX_LAYERS {
        // A pipe may give only a few bytes at a time, so the start is read in full and put back.
        let mut start = Vec::new();
        source.by_ref().take(TAR_BLOCK_BYTES).read_to_end(&mut start)?;
        let whole = Cursor::new(start.clone()).chain(source);
        let whole = BufReader::with_capacity(BUFFER_BYTES, whole);

        source = match start[..] {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(whole)),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Box::new(MultiBzDecoder::new(whole)),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                Box::new(XzReader::new_mem_limit(whole, true, (MAX_WINDOW_BYTES / KIB) as u32))
            }
            // The second pattern is a frame of metadata, with which `pzstd` starts its files.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(ZstdReader::new(whole))
            }
            _ if is_tar_header(&start) => Box::new(TarReader::new(whole)?),
            _ => return Ok(Box::new(whole)),
        };
    }
    Ok(source)
}

/// Reads past the next `count` bytes, which must exist.
fn skip(source: &mut impl Read, count: u64) -> io::Result<()> {
    if io::copy(&mut source.take(count), &mut io::sink())? < count {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}

/// Reads all the frames of a zstd file, and checks their checksums. The library's own reader stops
/// after the first frame, and checks nothing.
struct ZstdReader<R> {
    source: R,
    decoder: FrameDecoder,
}

impl<R: BufRead> ZstdReader<R> {
    fn new(source: R) -> Self {
        let mut decoder = FrameDecoder::new();
        decoder.set_max_window_size(MAX_WINDOW_BYTES);
        Self { source, decoder }
    }

    fn start_frame(&mut self) -> io::Result<()> {
        match self.decoder.reset(&mut self.source) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => skip(&mut self.source, length.into()),
            result => result.map_err(|error| self.explain(error)),
        }
    }

    fn explain(&mut self, error: FrameDecoderError) -> io::Error {
        let is_too_large = matches!(error, FrameDecoderError::WindowSizeTooBig { .. });
        if !is_too_large && self.source.fill_buf().is_ok_and(<[u8]>::is_empty) {
            return io::ErrorKind::UnexpectedEof.into();
        }
        io::Error::other(error)
    }
}

impl<R: BufRead> Read for ZstdReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if !self.decoder.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                let decoded = self.decoder.decode_blocks(&mut self.source, one_block);
                decoded.map_err(|error| self.explain(error))?;
                continue;
            }
            let stated_checksum = self.decoder.get_checksum_from_data();
            if stated_checksum.is_some()
                && stated_checksum != self.decoder.get_calculated_checksum()
            {
                return Err(io::Error::other("its checksum is wrong"));
            }
            if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            }
            self.start_frame()?;
        }
        self.decoder.read(buffer)
    }
}

fn is_tar_header(block: &[u8]) -> bool {
    block.get(257..263).is_some_and(|magic| magic == b"ustar\0" || magic == b"ustar ")
        && block.contains(&0)
}

/// Reads the one file in a tar archive. A second file is an error, because the archive does not say
/// which is the trace, or in what order they were recorded.
struct TarReader<R> {
    source: R,
    file: TarEntry,
    unread_bytes: u64,
    has_ended: bool,
}

struct TarEntry {
    name: String,
    bytes: u64,
}

impl<R: Read> TarReader<R> {
    fn new(mut source: R) -> io::Result<Self> {
        let Some(file) = next_tar_file(&mut source)? else {
            return Err(io::Error::other("the archive has no file in it"));
        };
        Ok(Self { source, unread_bytes: file.bytes, file, has_ended: false })
    }

    fn check_end(&mut self) -> io::Result<()> {
        let padding_bytes = self.file.bytes.next_multiple_of(TAR_BLOCK_BYTES) - self.file.bytes;
        skip(&mut self.source, padding_bytes)?;
        if let Some(second) = next_tar_file(&mut self.source)? {
            return Err(io::Error::other(format!(
                "the archive has several files, such as {} and {}; unpack it, and name one",
                self.file.name, second.name
            )));
        }
        // A compressed archive's checksum comes after its padding, and is checked by reading it.
        io::copy(&mut self.source.by_ref().take(MIB), &mut io::sink())?;
        Ok(())
    }
}

impl<R: Read> Read for TarReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread_bytes == 0 {
            if !std::mem::replace(&mut self.has_ended, true) {
                self.check_end()?;
            }
            return Ok(0);
        }
        let count = self.source.by_ref().take(self.unread_bytes).read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.unread_bytes -= count as u64;
        Ok(count)
    }
}

/// Reads up to the contents of the archive's next file. Folders, metadata and the `._` files that
/// macOS adds are skipped. Returns `None` at the end of the archive.
fn next_tar_file(source: &mut impl Read) -> io::Result<Option<TarEntry>> {
    const MAX_SKIPPED_ENTRIES: usize = 100;
    for _ in 0..MAX_SKIPPED_ENTRIES {
        let mut header = [0; TAR_BLOCK_BYTES as usize];
        source.read_exact(&mut header)?;
        if header.iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        let Some(bytes) = parse_tar_size(&header) else { break };
        let name = String::from_utf8_lossy(&header[..100]);
        let name = printable(name.split('\0').next().unwrap_or_default()).into_owned();

        let is_plain_file = matches!(header[156], b'0' | 0);
        if is_plain_file && !name.starts_with("._") && !name.contains("/._") {
            return Ok(Some(TarEntry { name, bytes }));
        }
        if bytes > MIB {
            break;
        }
        skip(source, bytes.next_multiple_of(TAR_BLOCK_BYTES))?;
    }
    Err(io::Error::other("the archive is not one plain file; unpack it, and name the trace"))
}

/// Reads an entry's size, which is in octal, or in binary from 8 GiB up.
fn parse_tar_size(header: &[u8]) -> Option<u64> {
    if !is_tar_header(header) {
        return None;
    }
    match &header[124..136] {
        [0x80, 0, 0, 0, binary @ ..] if binary[0] == 0 => {
            Some(u64::from_be_bytes(binary.try_into().ok()?))
        }
        octal => u64::from_str_radix(str::from_utf8(octal).ok()?.trim_matches(['\0', ' ']), 8).ok(),
    }
}
