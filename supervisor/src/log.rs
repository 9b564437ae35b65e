//! The supervisor's own log: one file and one older one.

use std::fs::File;
use std::io::Write;

use midwatch_config::{Paths, create_private_dir};

const ROTATE_AT_BYTES: u64 = 1 << 20;

pub fn open(paths: &Paths) -> std::io::Result<File> {
    let path = paths.log();
    path.parent().map_or(Ok(()), create_private_dir).map_err(std::io::Error::other)?;
    if path.metadata().is_ok_and(|file| file.len() > ROTATE_AT_BYTES) {
        std::fs::rename(&path, path.with_added_extension("1"))?;
    }
    File::options().create(true).append(true).open(path)
}

/// A log that cannot be written, as on a full disk, stops nothing.
pub fn write(paths: &Paths, message: impl std::fmt::Display) {
    let message = message.to_string();
    let line = format!("{:.3} {}\n", jiff::Timestamp::now(), midwatch_protocol::printable(&message));
    drop(open(paths).and_then(|mut file| file.write_all(line.as_bytes())));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_stays_bounded() {
        let home = tempfile::tempdir().unwrap();
        let paths = Paths::under(home.path());
        (0..50).for_each(|_| write(&paths, "x".repeat(100_000)));
        let files = std::fs::read_dir(paths.log().parent().unwrap()).unwrap();
        let sizes: Vec<u64> = files.map(|file| file.unwrap().metadata().unwrap().len()).collect();
        assert!(sizes.len() == 2 && sizes.iter().all(|size| *size < ROTATE_AT_BYTES + 200_000), "{sizes:?}");
    }
}
