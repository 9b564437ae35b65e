//! Keeps the head and tail of a command's output in memory, and the whole, up to a cap, on disk.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const COMMAND_CAP: u64 = 32 << 20;
const TASK_CAP: u64 = 256 << 20;
const FILE_PREFIX: &str = "command-";

pub(crate) struct Capture {
    keep: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
    /// Where the file goes once the output outgrows memory.
    folder: Option<PathBuf>,
    spill: Option<Spill>,
}

pub(crate) struct Captured {
    pub text: String,
    pub total: u64,
    pub file: Option<PathBuf>,
}

impl Capture {
    pub fn new(keep: usize, folder: Option<PathBuf>) -> Capture {
        Capture { keep, head: Vec::new(), tail: VecDeque::new(), total: 0, folder, spill: None }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        if self.total > self.keep as u64 {
            self.spill_over(bytes);
        }
        let (head, rest) = bytes.split_at(bytes.len().min(self.keep / 2 - self.head.len()));
        self.head.extend(head);
        let room = self.keep - self.keep / 2;
        self.tail.extend(&rest[rest.len().saturating_sub(room)..]);
        self.tail.drain(..self.tail.len().saturating_sub(room));
    }

    /// A full disk costs the file, never the command.
    fn spill_over(&mut self, bytes: &[u8]) {
        if let Some(folder) = self.folder.take() {
            self.spill = Spill::create(&folder).ok();
            let kept = [&self.head, &*self.tail.make_contiguous()].concat();
            self.spill_over(&kept);
        }
        if let Some(spill) = self.spill.take_if(|spill| spill.write(bytes).is_err()) {
            let _ = fs::remove_file(spill.path);
        }
    }

    pub fn finish(mut self) -> Captured {
        let tail = &*self.tail.make_contiguous();
        if self.total <= self.keep as u64 {
            self.head.extend(tail);
            let text = String::from_utf8_lossy(&self.head).into_owned();
            return Captured { text, total: self.total, file: None };
        }
        let file = self.spill.map(|spill| spill.finish(self.total, tail));
        let torn = self.head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let head = &self.head[..self.head.len() - torn];
        let tail = &tail[tail.iter().take(3).take_while(|byte| *byte & 0xc0 == 0x80).count()..];
        let marker = marker(self.total - (head.len() + tail.len()) as u64);
        let text = String::from_utf8_lossy(&[head, marker.as_bytes(), tail].concat()).into_owned();
        Captured { text, total: self.total, file }
    }
}

fn marker(left_out: u64) -> String {
    format!("\n[... {left_out} bytes left out ...]\n")
}

struct Spill {
    file: File,
    path: PathBuf,
    written: u64,
}

impl Spill {
    fn create(folder: &Path) -> io::Result<Spill> {
        evict_oldest(folder)?;
        let (file, path) =
            tempfile::Builder::new().prefix(FILE_PREFIX).suffix(".log").tempfile_in(folder)?.keep()?;
        Ok(Spill { file, path, written: 0 })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let bytes = &bytes[..bytes.len().min((COMMAND_CAP - self.written) as usize)];
        self.written += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    fn finish(mut self, total: u64, tail: &[u8]) -> PathBuf {
        let missing = total - self.written;
        let tail = &tail[tail.len().saturating_sub(missing as usize)..];
        let left_out = missing - tail.len() as u64;
        let marker = if left_out > 0 { marker(left_out) } else { String::new() };
        // The caller has the tail in memory, so the file is still of use without it.
        let _ = self.file.write_all(&[marker.as_bytes(), tail].concat());
        self.path
    }
}

/// Makes room for one more command's file under the task's cap.
fn evict_oldest(folder: &Path) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(FILE_PREFIX) {
            let metadata = entry.metadata()?;
            files.push((metadata.modified()?, metadata.len(), entry.path()));
        }
    }
    files.sort();
    let mut used = COMMAND_CAP;
    for (_, size, path) in files.iter().rev() {
        used += size;
        if used > TASK_CAP {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_chunking_keeps_head_tail_and_whole(text in "[aé€😀]{0,60}", keep in 0..80usize, chunk in 1..50usize) {
            let folder = tempfile::tempdir().unwrap();
            let mut capture = Capture::new(keep, Some(folder.path().to_owned()));
            text.as_bytes().chunks(chunk).for_each(|bytes| capture.push(bytes));
            let captured = capture.finish();
            if text.len() <= keep {
                prop_assert_eq!((captured.text, captured.file), (text, None));
            } else {
                let head = text.floor_char_boundary(keep / 2);
                let tail = text.ceil_char_boundary(text.len() - (keep - keep / 2));
                let marker = marker((tail - head) as u64);
                prop_assert_eq!(captured.text, format!("{}{marker}{}", &text[..head], &text[tail..]));
                prop_assert_eq!(fs::read_to_string(captured.file.unwrap()).unwrap(), text);
            }
        }
    }

    #[test]
    fn old_files_make_room_for_new_ones() {
        let folder = tempfile::tempdir().unwrap();
        for number in 0..10 {
            File::create(folder.path().join(format!("{FILE_PREFIX}{number}")))
                .unwrap()
                .set_len(COMMAND_CAP)
                .unwrap();
        }
        fs::write(folder.path().join("stashed"), "kept").unwrap();
        evict_oldest(folder.path()).unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 7 + 1);
        assert!(folder.path().join("command-9").exists() && folder.path().join("stashed").exists());
    }
}
