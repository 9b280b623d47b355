//! The models that were quantised on this machine.
//!
//! ```text
//! quantized/<slot>/about.json                the model's name
//!                  <version>-<source>.gguf   by the quantiser's version and the source's identity
//!                  mmproj-for-<that name>    its vision encoder, if it has one
//!                  mmproj.origin             the identity of the files that the encoder was made from
//!           .locks/<slot>.lock               held while the slot changes
//! ```

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::sync::Once;
use std::sync::atomic::AtomicBool;

use hmac_sha256::Hash as Sha256;
use serde::{Deserialize, Serialize};

use crate::cache::children;
use crate::listing::hex;
use crate::lock::{self, open_keeping_contents};
use crate::model_id::ModelId;
use crate::remove::remove_files;
use crate::{Error, Kept, home};

const ABOUT: &str = "about.json";
const ENCODER_ORIGIN: &str = "mmproj.origin";
const LOCKS: &str = ".locks";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct About {
    format_version: u32,
    name: String,
}

/// The folder of quantised models.
pub struct Store(PathBuf);

/// The place of one source in one scheme. It holds one model, the newest.
pub struct Slot {
    name: String,
    folder: PathBuf,
}

/// The sole right to write in a slot.
pub struct Claim<'a> {
    slot: &'a Slot,
    _lock: File,
}

impl Store {
    /// The one in [`home::path`]. It is made when it is first written to.
    pub fn from_env() -> Result<Self, Error> {
        Ok(Self(home::path()?.join("quantized")))
    }

    /// Whether a file is one of its own.
    pub fn holds(&self, file: &Path) -> bool {
        file.starts_with(&self.0)
    }

    /// The slot of `source`, a path or a hub id, in `scheme`.
    pub fn slot(&self, source: &str, scheme: &str) -> Slot {
        let local = self.slot_named(&full_path(source), scheme);
        // `models/m` has the shape of a hub id, but keeps its slot once the folder is gone.
        let is_local = Path::new(source).exists() || local.folder.is_dir();
        match ModelId::parse(source) {
            Some(id) if !is_local => self.slot_named(&id.to_string(), scheme),
            _ => local,
        }
    }

    fn slot_named(&self, source: &str, scheme: &str) -> Slot {
        let name = format!("{source}:{}", scheme.to_ascii_uppercase());
        let last = name.rsplit(['/', '\\']).next().unwrap_or_default().chars().take(48);
        let label: String = last.map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        let hash = hex(&Sha256::hash(name.as_bytes())[..8]);
        Slot { name, folder: self.0.join(format!("{label}-{hash}")) }
    }

    /// Every model in it.
    pub fn list(&self) -> Vec<Kept> {
        let kept = |folder: PathBuf| {
            let about: About = serde_json::from_slice(&fs::read(folder.join(ABOUT)).ok()?).ok()?;
            let files: Vec<_> = with_extension(&folder, "gguf").collect();
            Kept::new(about.name, model_in(&folder)?, &files)
        };
        children(&self.0).filter_map(|child| kept(child.path())).collect()
    }

    /// Removes `model`, a name with its suffix. Gives the bytes freed, or `None` if it is not here.
    pub fn remove(&self, model: &str) -> Result<Option<u64>, Error> {
        let slot = model.rsplit_once(':').map(|(source, scheme)| self.slot(source, scheme));
        let Some(Slot { folder, .. }) = slot.filter(|slot| slot.folder.is_dir()) else {
            return Ok(None);
        };
        let lock = lock_file(&folder)?;
        if !lock::take(&lock) {
            return Err(Error::InUse { model: model.into() });
        }
        let files = with_extension(&folder, "gguf").chain(with_extension(&folder, "partial"));
        let freed = remove_files(files)?;
        tidy(&folder);
        Ok(freed)
    }
}

impl Slot {
    /// Where the file that this version of the quantiser makes of this source belongs.
    pub fn file(&self, version: u32, identity: &str) -> PathBuf {
        self.folder.join(format!("{version}-{identity}.gguf"))
    }

    /// The file that this version made, whatever its source was.
    pub fn any_file(&self, version: u32) -> Option<PathBuf> {
        let prefix = format!("{version}-");
        with_extension(&self.folder, "gguf")
            .find(|file| file.file_name().is_some_and(|n| n.to_string_lossy().starts_with(&prefix)))
    }

    /// What [`Claim::set_encoder_origin`] was last given.
    pub fn encoder_origin(&self) -> Option<String> {
        fs::read_to_string(self.folder.join(ENCODER_ORIGIN)).ok()
    }

    /// Waits until no other process writes here. It also clears away the `.partial` files that
    /// interrupted runs have left in any slot.
    pub fn claim(&self, cancel: &AtomicBool) -> Result<Claim<'_>, Error> {
        let (lock, told) = (lock_file(&self.folder)?, Once::new());
        lock::wait(&lock, cancel, || {
            told.call_once(|| tracing::info!("waiting while {} is quantised elsewhere", self.name));
        })?;
        for other in children(self.folder.parent().unwrap_or(&self.folder)).map(|c| c.path()) {
            if other != self.folder
                && other.join(ABOUT).exists()
                && let Ok(lock) = lock_file(&other)
                && lock.try_lock().is_ok()
            {
                tidy(&other);
            }
        }
        let claim = Claim { slot: self, _lock: lock };
        tidy(&self.folder);
        home::create_private(&self.folder)?;
        let path = self.folder.join(ABOUT);
        if !path.exists() {
            let about = About { format_version: FORMAT_VERSION, name: self.name.clone() };
            let json = serde_json::to_vec(&about).map_err(Into::into);
            json.and_then(|json| fs::write(&path, json)).map_err(Error::in_home(&path))?;
        }
        Ok(claim)
    }
}

impl Claim<'_> {
    /// Removes the files that these have replaced. One that is open on Windows stays until next time.
    pub fn keep_only(self, files: &[&Path]) {
        for stale in with_extension(&self.slot.folder, "gguf").filter(|it| !files.contains(&&**it))
        {
            let _ = fs::remove_file(stale);
        }
    }

    /// Notes what the slot's vision encoder was made from, since that may change while the model does not.
    pub fn set_encoder_origin(&self, identity: &str) -> Result<(), Error> {
        let path = self.slot.folder.join(ENCODER_ORIGIN);
        fs::write(&path, identity).map_err(Error::in_home(&path))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        tidy(&self.slot.folder);
    }
}

/// A path that means the same in any working folder. A file keeps its own name, which the other
/// parts of a split model share, even if it is a link.
fn full_path(source: &str) -> String {
    let path = path::absolute(source).unwrap_or_else(|_| source.into());
    let real = match path.parent().zip(path.file_name()).filter(|_| !path.is_dir()) {
        Some((folder, name)) => folder.canonicalize().map(|folder| folder.join(name)),
        None => path.canonicalize(),
    };
    real.unwrap_or(path).to_string_lossy().into()
}

/// It lies outside the slot, so that it outlives the slot's removal.
fn lock_file(slot: &Path) -> Result<File, Error> {
    let locks = slot.with_file_name(LOCKS);
    home::create_private(&locks)?;
    let path = locks.join(slot.file_name().unwrap_or_default()).with_extension("lock");
    open_keeping_contents(&path).map_err(Error::in_home(&path))
}

/// Removes unfinished files from a locked slot, and the slot if it has no model.
fn tidy(slot: &Path) {
    let _ = remove_files(with_extension(slot, "partial"));
    if model_in(slot).is_none() {
        let _ = remove_files(with_extension(slot, "gguf"));
        let _ = remove_files([ABOUT, ENCODER_ORIGIN].map(|name| slot.join(name)));
        let _ = fs::remove_dir(slot);
    }
}

/// A model's name starts with the quantiser's version, and that of its encoder does not.
fn model_in(slot: &Path) -> Option<PathBuf> {
    let is_model = |name: &OsStr| name.as_encoded_bytes().first().is_some_and(u8::is_ascii_digit);
    with_extension(slot, "gguf").find(|file| file.file_name().is_some_and(is_model))
}

fn with_extension(folder: &Path, extension: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = children(folder).map(|child| child.path());
    paths.filter(move |path| path.extension().is_some_and(|own| own == extension))
}
