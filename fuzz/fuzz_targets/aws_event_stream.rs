//! AWS event streams. Each line is a frame's headers and payload, under a valid checksum.

#![no_main]

use blackreel_protocol::redaction::masking::mask_stream;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut body = Vec::new();
    for line in input.split(|&byte| byte == b'\n') {
        let Some((&header_length, content)) = line.split_first() else { continue };
        let lengths = [content.len() as u32 + 16, header_length.into()].map(u32::to_be_bytes);
        let checksum = crc32fast::hash(&lengths.concat()).to_be_bytes();
        body.extend([&lengths.concat(), &checksum[..], content, &[0; 4]].concat());
    }
    for body in [&body[..], &body[..body.len() * 3 / 4]] {
        blackreel_fuzz::decode_response(body);
        assert_eq!(mask_stream(body).len(), body.len());
    }
});
