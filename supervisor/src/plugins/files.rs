//! A plugin's files, held in memory until all of them have passed.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use midwatch_config::digest;

pub const MOST_BYTES: u64 = 64 << 20;
const MOST_FILES: usize = 10_000;

#[derive(Default)]
pub struct Files {
    /// Whether each is executable, and its content.
    all: BTreeMap<PathBuf, (bool, Vec<u8>)>,
    bytes: u64,
}

/// `path` without `.`, if it stays beneath the folder that it is taken from.
pub fn inward(path: &Path) -> Result<PathBuf, String> {
    let steps = path.components().filter(|step| *step != Component::CurDir);
    let plain = steps.map(|step| matches!(step, Component::Normal(_)).then_some(step)).collect::<Option<_>>();
    plain.ok_or_else(|| format!("{} leads outside its folder", path.display()))
}

fn not_plain(path: &Path) -> String {
    format!("{} is a link or a device, and a plugin may hold only files", path.display())
}

impl Files {
    pub fn of_folder(root: &Path) -> Result<Self, String> {
        let mut files = Self::default();
        let walk = ignore::WalkBuilder::new(root)
            .standard_filters(false)
            .filter_entry(|entry| entry.file_name() != ".git")
            .build();
        for entry in walk {
            let entry = entry.map_err(|error| error.to_string())?;
            let (path, about) = (entry.path(), entry.metadata().map_err(|error| error.to_string())?);
            let name = path.strip_prefix(root).unwrap_or(path);
            #[cfg(unix)]
            let is_executable = std::os::unix::fs::MetadataExt::mode(&about) & 0o100 != 0;
            #[cfg(not(unix))]
            let is_executable = false;
            if about.is_file() {
                let file =
                    std::fs::File::open(path).map_err(|error| format!("{}: {error}", path.display()))?;
                files.add(name, is_executable, file)?;
            } else if !about.is_dir() {
                return Err(not_plain(name));
            }
        }
        Ok(files)
    }

    /// Of a gzipped tar. A single folder around everything is left off.
    pub fn of_archive(archive: impl Read) -> Result<Self, String> {
        let broken = |error: std::io::Error| format!("it is not a whole .tar.gz archive: {error}");
        // The limit is for what lies between the files.
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(archive).take(2 * MOST_BYTES));
        let mut files = Self::default();
        for entry in archive.entries().map_err(broken)? {
            let entry = entry.map_err(broken)?;
            let (path, kind) = (entry.path().map_err(broken)?.into_owned(), entry.header().entry_type());
            if kind.is_file() {
                files.add(&path, entry.header().mode().map_err(broken)? & 0o100 != 0, entry)?;
            } else if !kind.is_dir() && !kind.is_pax_global_extensions() {
                return Err(not_plain(&path));
            }
        }
        let top: PathBuf = files.all.keys().take(1).flat_map(|path| path.iter().take(1)).collect();
        if top != Path::new(".claude-plugin")
            && files.all.keys().all(|path| path.starts_with(&top) && *path != top)
        {
            files.all =
                files.all.into_iter().map(|(path, file)| (path.iter().skip(1).collect(), file)).collect();
        }
        Ok(files)
    }

    fn add(&mut self, path: &Path, is_executable: bool, content: impl Read) -> Result<(), String> {
        let (path, mut bytes) = (inward(path)?, Vec::new());
        let read = content.take(MOST_BYTES - self.bytes + 1).read_to_end(&mut bytes);
        self.bytes += read.map_err(|error| format!("{}: {error}", path.display()))? as u64;
        if self.bytes > MOST_BYTES || self.all.len() >= MOST_FILES {
            return Err(format!("it is over the limit of {} MiB in {MOST_FILES} files", MOST_BYTES >> 20));
        }
        self.all.insert(path, (is_executable, bytes));
        Ok(())
    }

    /// The same for the same names and contents, wherever they came from.
    pub fn hash(&self) -> String {
        let line = |(path, (_, content)): (&PathBuf, &(bool, Vec<u8>))| {
            let steps: Vec<_> = path.iter().map(|step| step.to_string_lossy()).collect();
            format!("{} {}\0", digest(content), steps.join("/"))
        };
        digest(self.all.iter().map(line).collect::<String>())
    }

    pub fn write_to(&self, folder: &Path) -> std::io::Result<()> {
        std::fs::create_dir_all(folder)?;
        for (path, file) in &self.all {
            let path = folder.join(path);
            std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
            let mut options = std::fs::File::options();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, if file.0 { 0o755 } else { 0o644 });
            std::io::Write::write_all(&mut options.write(true).create_new(true).open(path)?, &file.1)?;
        }
        Ok(())
    }
}
