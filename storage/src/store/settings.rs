//! A store's options, from the environment and from the user, and the client that they make.
//!
//! `object_store` drops an option that it does not know, and without keys it asks the cloud's metadata address. Here the
//! first is an error, and the second takes `instance_role`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{BackoffConfig, ObjectStore, RetryConfig, StaticCredentialProvider};

use super::place::{Cloud, Object};
use crate::{Error, Result};

/// With the backoff, a store that is gone is given up after a few seconds.
const RETRIES: usize = 7;
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
const FLAGS: [&str; 3] = ["instance_role", "skip_signature", "allow_http"];

/// By each option's one true name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Settings {
    cloud: Cloud,
    values: BTreeMap<String, String>,
}

impl Cloud {
    fn option_named(self, name: &str) -> Option<String> {
        let name = match name {
            "instance_role" | "max_retries" => return Some(name.into()),
            "token" if self == Self::Gcs => return Some(name.into()),
            "endpoint" if self == Self::Gcs => "base_url",
            "anonymous" => "skip_signature",
            "aws_endpoint_url_s3" => "aws_endpoint",
            // The location names it.
            _ if ["bucket", "bucket_name", "container_name"].iter().any(|end| name.ends_with(end)) => return None,
            name => name,
        };
        match self {
            Self::S3 => Some(name.parse::<AmazonS3ConfigKey>().ok()?.as_ref().into()),
            Self::Gcs => Some(name.parse::<GoogleConfigKey>().ok()?.as_ref().into()),
            Self::Azure => Some(name.parse::<AzureConfigKey>().ok()?.as_ref().into()),
        }
    }

    /// Each is a set of options that is enough to sign in.
    fn ways_in(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::S3 => &[&["access_key_id", "secret_access_key"], &["web_identity_token_file", "role_arn"]],
            Self::Gcs => &[&["service_account"], &["service_account_key"], &["application_credentials"], &["token"]],
            Self::Azure => &[
                &["account_key"],
                &["sas_key"],
                &["token"],
                &["client_id", "client_secret", "tenant_id"],
                &["client_id", "federated_token_file", "tenant_id"],
            ],
        }
    }
}

impl Settings {
    pub(crate) fn new<'a>(cloud: Cloud, given: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut settings = Self { cloud, values: BTreeMap::new() };
        for (name, value) in given {
            let unknown = || Error::Invalid(format!("{} has no option \"{name}\"", cloud.word()));
            settings.values.insert(cloud.option_named(&name.replace('-', "_")).ok_or_else(unknown)?, value.into());
        }
        Ok(settings)
    }

    /// The variables that the cloud's own tools read.
    pub(super) fn from_environment(cloud: Cloud) -> Self {
        let prefix = ["aws_", "google_", "azure_"][cloud as usize];
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.to_str()?.to_ascii_lowercase(), value.into_string().ok()?)));
        // In order, so that AWS_ENDPOINT_URL_S3 beats AWS_ENDPOINT_URL.
        let own = BTreeMap::from_iter(variables.filter(|(name, value)| name.starts_with(prefix) && !value.is_empty()));
        let values = own.into_iter().filter_map(|(name, value)| Some((cloud.option_named(&name)?, value)));
        Self { cloud, values: values.collect() }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(&self.cloud.option_named(name)?).map(String::as_str)
    }

    fn is_on(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|value| ["true", "1", "on", "yes", "y"].contains(&value.to_ascii_lowercase().as_str()))
    }

    fn has_way_in(&self) -> bool {
        ["instance_role", "anonymous", "use_azure_cli", "use_emulator"].iter().any(|flag| self.is_on(flag))
            || self.cloud.ways_in().iter().any(|needed| needed.iter().all(|name| self.get(name).is_some()))
    }

    /// Keys that `over` has replace all of these, so that a session's token never goes with another's key.
    pub(super) fn under(mut self, over: &Self) -> Self {
        if over.has_way_in() {
            let secrets = self.cloud.ways_in().concat().into_iter().chain(["token", "anonymous", "instance_role"]);
            secrets.filter_map(|name| over.cloud.option_named(name)).for_each(|name| _ = self.values.remove(&name));
        }
        self.values.extend(over.values.clone());
        self
    }

    /// A catalog's keys, but the user's own address for the store if there is one.
    pub(super) fn with_vended(self, vended: &Self) -> Self {
        let own =
            self.cloud.option_named("endpoint").and_then(|name| Some((name.clone(), self.values.get(&name)?.clone())));
        let mut merged = self.under(vended);
        merged.values.extend(own);
        merged
    }

    fn check(&self, object: &Object) -> Result<RetryConfig> {
        let invalid = |reason: String| Error::Invalid(format!("could not reach \"{}\": {reason}", object.with_key("")));
        let word = self.cloud.word();
        if !self.has_way_in() {
            let variables = [
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                "GOOGLE_APPLICATION_CREDENTIALS",
                "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
            ][self.cloud as usize];
            return Err(invalid(format!(
                "there are no keys for it; set {variables}, or give keys, anonymous or instance_role under [stores.{word}] in tarn.toml"
            )));
        }
        let forbids_role = std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|own| own.eq_ignore_ascii_case("true"));
        if self.is_on("instance_role") && self.cloud == Cloud::S3 && forbids_role {
            return Err(invalid("instance_role is on, and AWS_EC2_METADATA_DISABLED forbids it".into()));
        }
        let is_flag = |value: &str| ["true", "false", "1", "0"].contains(&value.to_ascii_lowercase().as_str());
        if let Some(name) = FLAGS.iter().find(|name| self.get(name).is_some_and(|value| !is_flag(value))) {
            return Err(invalid(format!("{name} must be true or false")));
        }
        // These go into headers and addresses, where the client would panic on them.
        for name in ["access_key_id", "token", "region", "default_region", "account_name", "endpoint"] {
            if self.get(name).is_some_and(|value| !value.bytes().all(|byte| byte.is_ascii_graphic())) {
                return Err(invalid(format!("its {name} has a space or a character that is not ASCII")));
            }
        }
        let is_address =
            |text| url::Url::parse(text).is_ok_and(|url| url.scheme().starts_with("http") && url.has_host());
        if self.get("endpoint").is_some_and(|text| !is_address(text)) {
            return Err(invalid("its endpoint must be a URL that starts with https:// or http://".into()));
        }
        let retries = self.get("max_retries").map_or(Ok(RETRIES), str::parse);
        Ok(RetryConfig {
            max_retries: retries.map_err(|_| invalid("max_retries must be a whole number".into()))?,
            backoff: BackoffConfig { max_backoff: LONGEST_BACKOFF, ..BackoffConfig::default() },
            ..RetryConfig::default()
        })
    }

    /// Those that the builder knows. To write `http://` is to allow it.
    fn known<K: std::str::FromStr>(&self) -> impl Iterator<Item = (K, &str)> {
        let is_plain = self.get("endpoint").is_some_and(|endpoint| endpoint.starts_with("http://"));
        let all = self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let all = is_plain.then_some(("allow_http", "true")).into_iter().chain(all);
        all.filter_map(|(name, value)| Some((name.parse().ok()?, value)))
    }

    pub(super) fn s3_client(&self, object: &Object) -> Result<AmazonS3> {
        // The client then ignores the bucket's name, so any name would lead to the endpoint's bucket.
        if let Some(endpoint) = self.get("endpoint").filter(|_| self.is_on("virtual_hosted_style_request"))
            && !endpoint.contains(&format!("://{}.", object.bucket))
        {
            let reason = "with virtual_hosted_style_request, an endpoint starts with its bucket's name";
            return Err(Error::Invalid(format!("could not reach \"{}\": {reason}", object.with_key(""))));
        }
        let builder =
            self.known().fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value));
        builder.with_retry(self.check(object)?).with_bucket_name(&object.bucket).build().map_err(refused(object))
    }

    pub(super) fn client(&self, object: &Object) -> Result<Arc<dyn ObjectStore>> {
        let retry = self.check(object)?;
        match self.cloud {
            Cloud::S3 => Ok(Arc::new(self.s3_client(object)?)),
            Cloud::Gcs => {
                let start = GoogleCloudStorageBuilder::new().with_retry(retry).with_bucket_name(&object.bucket);
                let mut builder = self.known().fold(start, |builder, (key, value)| builder.with_config(key, value));
                if let Some(bearer) = self.get("token").or(self.is_on("anonymous").then_some("")) {
                    let fixed = StaticCredentialProvider::new(GcpCredential { bearer: bearer.into() });
                    builder = builder.with_credentials(Arc::new(fixed));
                }
                Ok(Arc::new(builder.build().map_err(refused(object))?))
            }
            Cloud::Azure => {
                let (container, host) = object.bucket.split_once('@').unwrap_or((&object.bucket, ""));
                let start = MicrosoftAzureBuilder::new().with_retry(retry).with_container_name(container);
                let mut builder = self.known().fold(start, |builder, (key, value)| builder.with_config(key, value));
                match (host.split('.').next().filter(|account| !account.is_empty()), self.get("account_name")) {
                    (Some(account), Some(own)) if account != own => {
                        let bucket = object.with_key("");
                        return Err(Error::Invalid(format!(
                            "the keys are for the account \"{own}\"; give others under [stores.\"{bucket}\"] in tarn.toml"
                        )));
                    }
                    (Some(account), _) => builder = builder.with_account(account),
                    (None, _) => {}
                }
                Ok(Arc::new(builder.build().map_err(refused(object))?))
            }
        }
    }
}

fn refused(object: &Object) -> impl Fn(object_store::Error) -> Error {
    move |error| Error::Invalid(format!("the options for \"{}\" are not valid: {error}", object.with_key("")))
}

#[cfg(test)]
mod tests {
    use super::super::Place;
    use super::*;

    fn client(location: &str, given: &[(&str, &str)]) -> Result<()> {
        let Place::Object(object) = Place::parse(location)? else { unreachable!() };
        Settings::new(object.cloud, given.iter().copied())?.client(&object).map(drop)
    }

    #[test]
    fn no_cloud_gets_a_client_without_keys_or_with_a_misspelt_option() {
        for location in ["s3://lake", "gs://lake", "abfss://lake@account.dfs.core.windows.net"] {
            let endpoint = ("endpoint", "http://127.0.0.1:1");
            assert!(client(location, &[endpoint]).unwrap_err().to_string().contains("there are no keys"));
            assert!(client(location, &[endpoint, ("anonymous", "false")]).is_err());
            assert!(client(location, &[("anonymus", "true")]).unwrap_err().to_string().contains("\"anonymus\""));
            client(location, &[endpoint, ("anonymous", "true")]).unwrap();
        }
    }

    #[test]
    fn later_keys_replace_a_session_whole() {
        let new = |given: &[(&str, &str)]| Settings::new(Cloud::S3, given.iter().copied()).unwrap();
        let session = new(&[("access_key_id", "a"), ("secret_access_key", "b"), ("token", "c"), ("region", "r")]);
        let merged = session.under(&new(&[("access-key-id", "x"), ("secret-access-key", "y")]));
        assert_eq!(["access_key_id", "token", "region"].map(|name| merged.get(name)), [Some("x"), None, Some("r")]);
    }
}
