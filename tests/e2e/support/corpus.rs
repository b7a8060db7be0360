//! Recorded traffic of real providers, from the directory `BLACKREEL_CORPUS`: JSON Lines files with
//! one conversation per line.

use std::collections::BTreeMap;
use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
pub struct CorpusConversation {
    pub id: String,
    pub exchanges: Vec<CorpusExchange>,
}

#[derive(Deserialize)]
pub struct CorpusExchange {
    pub dialect: String,
    #[allow(dead_code, reason = "read by the collector's corpus test")]
    pub host: String,
    pub method: String,
    pub path: String,
    pub request_headers: BTreeMap<String, String>,
    pub request_body: String,
    pub status: u16,
    pub response_headers: BTreeMap<String, String>,
    response_body: Option<String>,
    response_body_b64: Option<String>,
    /// The values that the providers' SDKs decoded from the response. A missing key is not checked.
    pub expect: Map<String, Value>,
}

impl CorpusExchange {
    pub fn decode_response_body(&self) -> Bytes {
        match &self.response_body_b64 {
            Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap().into(),
            None => self.response_body.clone().unwrap().into(),
        }
    }
}

pub fn load_conversations() -> Vec<CorpusConversation> {
    let directory = std::env::var_os("BLACKREEL_CORPUS").expect("BLACKREEL_CORPUS is not set");
    let mut files: Vec<_> =
        fs::read_dir(directory).unwrap().map(|file| file.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect()
}
