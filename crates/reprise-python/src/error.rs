//! Errors on their way to the package's exceptions.

use pyo3::PyErr;
use reprise_surface::bindings::{self, ErrorKind, Keys};

mod exceptions {
    pyo3::import_exception!(reprise._errors, ClosedError);
    pyo3::import_exception!(reprise._errors, ContextFullError);
    pyo3::import_exception!(reprise._errors, DeviceError);
    pyo3::import_exception!(reprise._errors, DownloadError);
    pyo3::import_exception!(reprise._errors, Error);
    pyo3::import_exception!(reprise._errors, InvalidArgumentError);
    pyo3::import_exception!(reprise._errors, ModelError);
    pyo3::import_exception!(reprise._errors, PictureError);
    pyo3::import_exception!(reprise._errors, StateError);
}

pub type Result<T> = std::result::Result<T, Error>;

/// Any thread can make one, since it becomes a Python object only when it is raised.
pub enum Error {
    Failed(bindings::Error),
    Closed(String),
    Python(PyErr),
}

impl Error {
    pub fn panicked() -> Self {
        let message = "reprise has panicked, which is a bug; please report what it printed";
        Self::Failed(bindings::Error::new(ErrorKind::Internal, message))
    }
}

impl From<bindings::Error> for Error {
    fn from(error: bindings::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<reprise::Error> for Error {
    fn from(error: reprise::Error) -> Self {
        match error {
            reprise::Error::Stopped => Self::Closed(error.to_string()),
            other => Self::Failed(other.into()),
        }
    }
}

impl From<reprise::TextError> for Error {
    fn from(error: reprise::TextError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let bindings::Error { kind, message } = match error {
            Error::Failed(error) => error,
            Error::Closed(message) => return exceptions::ClosedError::new_err(message),
            Error::Python(error) => return error,
        };
        match kind {
            ErrorKind::Invalid => exceptions::InvalidArgumentError::new_err(message),
            ErrorKind::Picture => exceptions::PictureError::new_err(message),
            ErrorKind::Download => exceptions::DownloadError::new_err(message),
            ErrorKind::Model => exceptions::ModelError::new_err(message),
            ErrorKind::Device => exceptions::DeviceError::new_err(message),
            ErrorKind::ContextFull => exceptions::ContextFullError::new_err(message),
            ErrorKind::State => exceptions::StateError::new_err(message),
            ErrorKind::Cancelled | ErrorKind::Internal => exceptions::Error::new_err(message),
        }
    }
}

/// Reads options from JSON text.
pub fn read<T>(json: &str, reader: impl FnOnce(&mut Keys) -> bindings::Result<T>) -> Result<T> {
    let invalid = |cause| bindings::Error::invalid(format!("an argument is wrong: {cause}"));
    Ok(Keys::read(Keys::parse(json).map_err(invalid)?, reader)?)
}
