//! Compresses response bodies for storage.

use bytes::Bytes;

/// The minimum body size that is compressed separately. Smaller responses compress better in
/// ClickHouse, together with adjacent rows.
const MIN_COMPRESSED_BYTES: usize = 4096;

/// A response body in the form that is stored in its blob.
pub struct StoredResponse {
    pub bytes: Bytes,
    pub is_compressed: bool,
}

/// Compresses response bodies with zstd. A streamed response is mostly framing, so compression
/// costs less than hashing, journalling and sending the uncompressed body.
pub struct ResponseCompressor(Option<zstd::bulk::Compressor<'static>>);

impl ResponseCompressor {
    pub fn new() -> Self {
        Self(zstd::bulk::Compressor::new(1).ok())
    }

    pub fn compress_body(&mut self, body: &Bytes) -> StoredResponse {
        let compressor = self.0.as_mut().filter(|_| body.len() >= MIN_COMPRESSED_BYTES);
        match compressor.and_then(|compressor| compressor.compress(body).ok()) {
            // `bytes` is copied, because its capacity is the worst-case compressed size.
            Some(bytes) => {
                StoredResponse { bytes: Bytes::copy_from_slice(&bytes), is_compressed: true }
            }
            None => StoredResponse { bytes: body.clone(), is_compressed: false },
        }
    }
}

impl Default for ResponseCompressor {
    fn default() -> Self {
        Self::new()
    }
}
