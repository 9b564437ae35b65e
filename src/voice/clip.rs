//! Audio as it is sent.

use std::path::Path;

use midwatch_config::read_up_to;
use midwatch_supervisor::{Error, Result};

/// What OpenAI and Groq take.
pub const MAX_BYTES: usize = 25_000_000;
const RATE: u32 = 16_000;
/// Each format with where its mark is, and the mark.
const FORMATS: [(&str, usize, &[u8]); 9] = [
    ("wav", 8, b"WAVE"),
    ("flac", 0, b"fLaC"),
    ("ogg", 0, b"OggS"),
    ("m4a", 4, b"ftyp"),
    ("webm", 0, b"\x1a\x45\xdf\xa3"),
    ("mp3", 0, b"ID3"),
    ("mp3", 0, b"\xff\xfb"),
    ("mp3", 0, b"\xff\xf3"),
    ("mp3", 0, b"\xff\xe3"),
];

pub struct Clip {
    pub bytes: Vec<u8>,
    pub ending: &'static str,
}

impl Clip {
    /// Only audio is taken, so that a slip of the hand uploads no other file.
    pub fn read(path: &Path) -> Result<Self> {
        let refuse = |why: &str| Error::Input(format!("{}: {why}", path.display()));
        let bytes = std::fs::File::open(path)
            .and_then(|file| read_up_to(file, MAX_BYTES as u64))
            .map_err(|error| refuse(&error.to_string()))?
            .ok_or_else(|| refuse("it is over the limit of 25 MB; shorten or compress it"))?;
        let format =
            FORMATS.iter().find(|(_, at, mark)| bytes.get(*at..).is_some_and(|rest| rest.starts_with(mark)));
        let (ending, ..) =
            format.ok_or_else(|| refuse("it is not WAV, FLAC, Ogg, M4A, WebM or MP3; convert it"))?;
        Ok(Self { bytes, ending })
    }

    /// A WAV file of 16 kHz mono 16-bit samples.
    pub fn of_samples(samples: &[u8]) -> Self {
        let length = samples.len() as u32;
        let header: [&[u8]; _] = [
            b"RIFF",
            &(36 + length).to_le_bytes(),
            b"WAVEfmt \x10\0\0\0\x01\0\x01\0",
            &RATE.to_le_bytes(),
            &(2 * RATE).to_le_bytes(),
            b"\x02\0\x10\0data",
            &length.to_le_bytes(),
        ];
        Self { bytes: [&header.concat(), samples].concat(), ending: "wav" }
    }
}
