//! Fields that are kept in the names of folders, as in `region=EU/`: the layout of Hive, Spark and `partition_by`.

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use pipeline_api::{
    Batch, Builder, Reason, Rejects, Result, RunError,
    format::{BatchAdapter, BatchReader},
};
use pipeline_data::{Column, ColumnBuilder, Fault, FieldPath, Type, Value, resolve};
use twox_hash::XxHash3_64;

/// The characters that are percent-encoded in the names of the files and folders that a destination makes.
pub(super) const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// The most that file systems allow in one name.
const MAX_NAME_BYTES: usize = 255;
/// The name that Hive and Spark give to the folder of nulls.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

fn folder_name(field: &str, value: Value<'_>) -> String {
    let value = if value.is_null() { NULL_PARTITION.into() } else { value.into_text() };
    // With `/` escaped and the field's name in front, no value can be `..` or leave the folder.
    format!(
        "{}={}",
        utf8_percent_encode(field, ESCAPED_IN_NAMES),
        utf8_percent_encode(&value, ESCAPED_IN_NAMES)
    )
}

/// Sorts records into subfolders, by the fields of `partition_by`.
pub(super) struct Partitioner {
    fields: Vec<FieldPath>,
}

impl Partitioner {
    pub(super) fn build(fields: &[String], builder: &mut Builder<'_>) -> Self {
        Self { fields: fields.iter().filter_map(|field| builder.field(&["partition_by"], field)).collect() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// A subfolder that some record might go to.
    pub(super) fn example_subfolder(&self) -> String {
        self.fields.iter().map(|field| folder_name(&field.to_string(), "x".into()) + "/").collect()
    }

    /// The values of each field, under the name that its folders have.
    fn columns(&self, batch: &Batch) -> Result<Vec<Column>> {
        self.fields
            .iter()
            .map(|path| Ok(Column { name: path.to_string().into(), ..batch.field(path)? }))
            .collect()
    }

    pub(super) fn reject_long_names(&self, batch: &Batch, rejects: &mut Rejects) -> Result<()> {
        for column in self.columns(batch)? {
            let is_too_long =
                |row: &usize| folder_name(&column.name, column.cells().get(*row)).len() > MAX_NAME_BYTES;
            for row in (0..batch.len()).filter(is_too_long) {
                let fault = Fault::new("too_large", "too long for the name of a folder");
                rejects.add(row, Reason::new(fault, Some(&column.name)));
            }
        }
        Ok(())
    }

    /// The rows that go to each subfolder, whose name ends in `/`.
    pub(super) fn rows_by_subfolder(&self, batch: &Batch) -> Result<IndexMap<String, Vec<usize>>> {
        let columns = self.columns(batch)?;
        let mut partitions: IndexMap<String, Vec<usize>> = IndexMap::new();
        for row in 0..batch.len() {
            let folders =
                columns.iter().map(|column| folder_name(&column.name, column.cells().get(row)) + "/");
            partitions.entry(folders.collect()).or_default().push(row);
        }
        Ok(partitions)
    }

    /// The batch without the top-level fields that the folders hold, unless that could leave it no field at all.
    pub(super) fn without_own_fields(&self, batch: &Batch) -> Batch {
        let mut rest = batch.clone();
        if batch.columns.len() > self.fields.len() {
            let top_level = self.fields.iter().filter(|path| !path.is_nested());
            let own: Vec<usize> = top_level.filter_map(|path| path.position(&batch.columns)).collect();
            let others = batch.columns.iter().enumerate().filter(|(index, _)| !own.contains(index));
            rest.columns = others.map(|(_, column)| column.clone()).collect();
        }
        rest
    }
}

/// Gives a file's records the fields that its folders name. `relative` is the file's path below the origin's own folder.
pub(super) fn with_folder_fields(
    reader: Box<dyn BatchReader>,
    relative: &str,
) -> Result<Box<dyn BatchReader>> {
    let decode = |text| {
        percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| {
            RunError::new(format!("a folder of {relative} has a name that is not percent-encoded UTF-8"))
                .advise("rename the folder, with %25 for each percent sign")
        })
    };
    let mut fields = Vec::new();
    // The innermost folder comes first, so that it wins where two folders name the same field.
    for (name, value) in relative.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')) {
        let name = decode(name)?;
        // `partition_by` names a nested field by its path, and leaves that field in the records.
        if !name.is_empty() && !name.starts_with('/') && fields.iter().all(|(known, _)| *known != name) {
            fields.insert(0, (name, (value != NULL_PARTITION).then(|| decode(value)).transpose()?));
        }
    }
    Ok(if fields.is_empty() { reader } else { FolderFields { fields }.over(reader) })
}

struct FolderFields {
    /// Each field that a folder names, with its value. `None` is null.
    fields: Vec<(String, Option<String>)>,
}

impl BatchAdapter for FolderFields {
    /// A record that has the field itself keeps its own value.
    fn adapt(&self, batch: &mut Batch) {
        for (name, value) in &self.fields {
            let values = std::iter::repeat_n(Value::from(value.as_deref()), batch.len());
            let column = Column::new(name.as_str(), ColumnBuilder::collect(Some(Type::String), values));
            match resolve(name, batch.field_names()) {
                Some(own) => batch.columns[own] = batch.columns[own].or(&column),
                None => batch.columns.push(column),
            }
        }
    }

    /// The folders' fields are part of the records, and so of the content.
    fn hash(&self, of_input: u64) -> u64 {
        XxHash3_64::oneshot_with_seed(of_input, serde_json::json!(self.fields).to_string().as_bytes())
    }
}
