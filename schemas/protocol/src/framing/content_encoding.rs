//! Decodes `content-encoding` in a recording. The app and the provider receive the original bytes.

use std::cell::RefCell;
use std::io::{self, Write};

use blackreel_schemas::Recording;
use blackreel_schemas::recording::{HttpMessage, MAX_BODY_BYTES};
use bytes::Bytes;

pub(crate) fn decode_bodies(recording: &mut Recording) {
    let request_chunks = [recording.request.body.clone()];
    decode_message(&mut recording.request, &request_chunks);

    if recording.response.get_header("content-encoding").is_some() {
        let chunks: Vec<Bytes> = recording.iter_chunks().map(|(_, chunk)| chunk).collect();
        if let Some(ends) = decode_message(&mut recording.response, &chunks) {
            recording.chunk_ends = ends;
        }
    }
}

/// Decodes `chunks` one at a time, so that each decoded byte retains its arrival time. Returns the
/// new chunk end offsets. If decoding fails without output, `message` is unchanged.
fn decode_message(message: &mut HttpMessage, chunks: &[Bytes]) -> Option<Vec<u32>> {
    let encoding = message.get_header("content-encoding")?.trim().to_ascii_lowercase();
    let output = RefCell::new(Vec::new());
    let mut decoder = create_decoder(&encoding, BoundedWriter(&output))?;
    let mut is_valid = true;
    let mut ends = Vec::with_capacity(chunks.len());
    for chunk in chunks {
        is_valid = is_valid && decoder.write_all(chunk).and_then(|()| decoder.flush()).is_ok();
        ends.push(output.borrow().len() as u32);
    }
    let body = output.take();
    if body.is_empty() && !is_valid {
        return None;
    }
    message.body = body.into();
    message.is_truncated |= !is_valid;
    message.decoded_from = encoding;
    message
        .headers
        .retain(|header| !matches!(&*header.name, "content-encoding" | "content-length"));
    Some(ends)
}

fn create_decoder<'a>(encoding: &str, output: BoundedWriter<'a>) -> Option<Box<dyn Write + 'a>> {
    Some(match encoding {
        "gzip" | "x-gzip" => Box::new(flate2::write::MultiGzDecoder::new(output)),
        "deflate" => Box::new(flate2::write::ZlibDecoder::new(output)),
        "br" => Box::new(brotli_decompressor::DecompressorWriter::new(output, 1 << 14)),
        "zstd" => Box::new(zstd::stream::write::Decoder::new(output).ok()?),
        _ => return None,
    })
}

/// A writer that accepts at most [`MAX_BODY_BYTES`], which bounds the decompressed size.
struct BoundedWriter<'a>(&'a RefCell<Vec<u8>>);

impl Write for BoundedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut output = self.0.borrow_mut();
        match MAX_BODY_BYTES - output.len() {
            0 => Err(io::ErrorKind::FileTooLarge.into()),
            remaining_bytes => output.write(&bytes[..bytes.len().min(remaining_bytes)]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use blackreel_schemas::recording::Header;
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    fn build_encoded_message(encoding: &str, body: Vec<u8>) -> HttpMessage {
        let headers = vec![Header::new("content-encoding", encoding)];
        HttpMessage { headers, body: body.into(), ..HttpMessage::default() }
    }

    #[test]
    fn gzip_decoding_preserves_chunk_boundaries_and_times() {
        let mut recording = Recording::default();
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        for (micros, event) in [(10, "data: 1\n\n"), (20, "data: 22\n\n")] {
            encoder.write_all(event.as_bytes()).unwrap();
            encoder.flush().unwrap();
            recording.chunk_ends.push(encoder.get_ref().len() as u32);
            recording.chunk_micros.push(micros);
        }
        recording.response = build_encoded_message("gzip", encoder.get_ref().clone());

        decode_bodies(&mut recording);

        let chunks: Vec<_> = recording.iter_chunks().collect();
        assert_eq!(chunks, [(10, "data: 1\n\n".into()), (20, "data: 22\n\n".into())]);
        assert_eq!(recording.response.get_header("content-encoding"), None);
        assert!(!recording.response.is_truncated);
    }

    #[test]
    fn body_exceeding_decompressed_limit_is_truncated_and_flagged() {
        let compressed = zstd::encode_all(&vec![0; MAX_BODY_BYTES + 1][..], 1).unwrap();
        let mut recording = Recording {
            request: build_encoded_message("zstd", compressed),
            ..Recording::default()
        };
        decode_bodies(&mut recording);
        assert_eq!(recording.request.body.len(), MAX_BODY_BYTES);
        assert!(recording.request.is_truncated);
    }

    #[test]
    fn body_not_matching_content_encoding_is_unchanged() {
        let request = build_encoded_message("gzip", b"this is plain text".to_vec());
        let mut recording = Recording { request: request.clone(), ..Recording::default() };
        decode_bodies(&mut recording);
        assert_eq!(recording.request, request);
    }
}
