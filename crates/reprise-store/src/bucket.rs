//! A store in an S3 bucket. The `AWS_*` variables say where that is, and give the credentials.

use std::fmt;
use std::io::{self, ErrorKind};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::{self, Runtime};

use crate::{Entry, Store, check_size};

/// A request takes tens of milliseconds, whatever its size.
const PARALLELISM: usize = 8;
/// Computing a file again is soon cheaper than waiting for it.
const RETRIES: usize = 2;
const RETRY_TIME: Duration = Duration::from_secs(5);

pub struct Bucket {
    client: AmazonS3,
    name: String,
    prefix: Path,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
}

impl Bucket {
    /// `location` is the bucket's name, and any prefix after a slash.
    pub fn open(location: &str) -> io::Result<Self> {
        let (name, prefix) = location.split_once('/').unwrap_or((location, ""));
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        if name.is_empty() || !name.bytes().all(is_allowed) {
            return Err(io::Error::other(
                "a bucket's name must follow s3://, and credentials go in AWS_* variables",
            ));
        }
        // This fails if the program has chosen a provider already, which then serves.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but downloads use it too"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let retry = RetryConfig {
            max_retries: RETRIES,
            retry_timeout: RETRY_TIME,
            ..RetryConfig::default()
        };
        let builder = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry);
        // Every error would repeat them.
        if builder.get_config_value(&AmazonS3ConfigKey::Endpoint).is_some_and(|it| it.contains('@'))
        {
            return Err(io::Error::other(
                "credentials go in AWS_* variables of their own, not in the endpoint",
            ));
        }
        let mut runtime = runtime::Builder::new_multi_thread();
        Ok(Self {
            client: builder.build().map_err(to_io)?,
            name: name.into(),
            prefix: Path::parse(prefix).map_err(io::Error::other)?,
            runtime: Some(
                runtime.worker_threads(1).thread_name("reprise-s3").enable_all().build()?,
            ),
        })
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(Path::from(name).parts()).collect()
    }

    fn wait<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.runtime.as_ref().expect("it is not being dropped").block_on(call).map_err(to_io)
    }
}

fn to_io(error: object_store::Error) -> io::Error {
    let is_absent = matches!(error, object_store::Error::NotFound { .. });
    io::Error::new(if is_absent { ErrorKind::NotFound } else { ErrorKind::Other }, error)
}

/// The usual way would panic in a program's async code.
impl Drop for Bucket {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.name, self.prefix)
    }
}

impl Store for Bucket {
    fn read(&self, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let object = self.wait(self.client.get(&self.path(name)))?;
        check_size(object.meta.size, limit)?;
        Ok(self.wait(object.bytes())?.into())
    }

    fn write(&self, name: &str, contents: Vec<u8>) -> io::Result<()> {
        self.wait(self.client.put(&self.path(name), contents.into())).map(drop)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        match self.wait(self.client.delete(&self.path(name))) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let listing = self.wait(self.client.list_with_delimiter(Some(&self.path(folder))))?;
        let entries = listing.objects.into_iter().filter_map(|object| {
            let name = object.location.filename()?.into();
            Some(Entry { name, bytes: object.size, modified: object.last_modified.into() })
        });
        Ok(entries.collect())
    }

    fn parallelism(&self) -> usize {
        PARALLELISM
    }
}
