//! Internal to reprise: finds and downloads models.
