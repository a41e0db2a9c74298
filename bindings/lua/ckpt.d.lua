---@meta ckpt
-- The module's types, for the Lua language server. doc/reference/lua.md says how it behaves.

---@alias ckpt.Code "not_found"|"exists"|"io"|"no_space"|"not_durable"|"damaged"|"mismatch"
---| "too_new"|"wrong_format"|"limit"|"no_memory"|"cancelled"
---@alias ckpt.Dtype string As in a safetensors file: "F32", "BF16", "I64", "BOOL", ...
---@alias ckpt.Step integer|"best"|"latest"
---@alias ckpt.Size integer|string Bytes, or text such as "5GB".
---@alias ckpt.Source string|ckpt.Checkpoint A file, a model folder or a checkpoint.
---@alias ckpt.Patterns string|string[] Names, prefixes or globs.
---@alias ckpt.Scores table<string, number>
---@alias ckpt.Element number|boolean|ckpt.Integer|ffi.cdata*

---Items by name: tables, or objects with `state_dict` and `load_state_dict` methods. The latter
---is given all that was saved.
---@alias ckpt.State table<string, table|userdata>

---An integer that no Lua number holds. It has `tostring` and `==`.
---@class ckpt.Integer

---@class ckpt.Options
---@field progress? fun(done: integer, total: integer): boolean? Returning false cancels.

---@class ckpt.LoadOptions: ckpt.Options
---@field verify? boolean False skips the checksums.

---@class ckpt.WriteOptions
---@field durable? boolean False does not wait for the disk.
---@field dedupe? boolean Stores tied tensors once.
---@field max_shard_size? ckpt.Size

---@class ckpt.SaveFileOptions: ckpt.Options, ckpt.WriteOptions
---@field metadata? table<string, string>

---@class ckpt.SourceOptions: ckpt.Options
---@field item? string Which item of a checkpoint.

---@class ckpt.NameOptions
---@field skip? ckpt.Patterns
---@field only? ckpt.Patterns
---@field rename? table<string, string> Patterns of stored names, and what replaces that part.
---@field rules? string A JSON file of rules, which the other options add to.

---@class ckpt.RestoreOptions: ckpt.SourceOptions, ckpt.NameOptions
---@field strict? boolean False allows names that are on only one side.
---@field resize? ckpt.Patterns The targets that may be larger than what is stored.
---@field shrink? boolean Lets those be smaller too.
---@field remap? table<string, (integer|false)[]> For each row, the stored one; false leaves it.
---@field cast? boolean False refuses another floating-point dtype.

---@class ckpt.ConvertOptions: ckpt.ExportOptions, ckpt.NameOptions

---@class ckpt.AverageOptions: ckpt.ExportOptions
---@field weights? number[] One for each source.

---`tostring` gives a table by prefix.
---@class ckpt.Report
---@field loaded string[]
---@field missing string[]
---@field unexpected string[]
---@field skipped string[]
---@field resized string[]
---@field cast string[]
---@field unmatched string[] The patterns that matched nothing.
local Report = {}

---@class ckpt.Difference
---@field name string
---@field change "changed"|"added"|"removed"
---@field largest? number Absent, as is `differing`, if the elements cannot be compared.
---@field differing? integer
---@field nans_before integer
---@field nans_after integer
---@field dtype_before? ckpt.Dtype
---@field dtype_after? ckpt.Dtype
---@field shape_before? integer[]
---@field shape_after? integer[]

---Where a run without checkpoints starts.
---@class ckpt.Start
---@field step 0
---@field resumed false
---@field path? string The fallback that was used.
---@field report? ckpt.Report

---@class ckpt.Ranking
---@field metric? string
---@field mode? "min"|"max"
---@field keep_best? integer|"off"

---@class ckpt.Rules: ckpt.Ranking
---@field also? ckpt.Ranking[]
---@field keep_last? integer|"off"
---@field keep_every? integer|"off"
---@field keep_hours? number|"off"
---@field keep_training? integer|"off"
---@field max_bytes? integer|string A budget such as "200GB", or "off".
---@field unscored? "wait"|"keep"|"drop"

---The processes that share a run. `allgather` gives the strings of all, with that of rank 0 first.
---@class ckpt.Group
---@field rank integer From 0.
---@field ranks integer
---@field allgather fun(bytes: string): string[]?, string?

---@class ckpt.RunOptions: ckpt.Rules, ckpt.WriteOptions
---@field verify? boolean False skips the checksums.
---@field compress? boolean Writes .ckptz files.
---@field prefix? string Takes any tool's numbered folders, such as model_12 for "model_".
---@field weights? string[] The items that are weights. By default, those named model*.
---@field save_every_steps? integer
---@field save_every_seconds? number
---@field single_writer? boolean No other process writes there: deleting needs no locks.
---@field group? ckpt.Group
---@field per_rank? string[] The items that each rank has its own of.
---@field export_best? string A folder to keep an export of the best checkpoint in.
---@field remote? string The URL of a store that saves are uploaded to.
---@field keep_local? integer Of those in the store, only the newest this many stay local.
---@field incremental? boolean Checkpoints share the files that have not changed.

---@class ckpt.EnvOptions: ckpt.RunOptions
---@field path? string The folder, unless CKPT_DIR is set.

---@class ckpt.ResumeOptions: ckpt.RestoreOptions
---@field fallback? ckpt.Source|ckpt.Source[] Weights for a fresh run, under the rules of a restore.
---The items that it fills may hold only tensors.
---@field step? ckpt.Step
---@field optional? string[] The items that may be absent.

---@class ckpt.SaveOptions: ckpt.Options
---@field metrics? ckpt.Scores
---@field metadata? table<string, string> Strings to record, such as an experiment's id.
---@field files? table<integer|string, string|{bytes: string}> Paths, or contents, to attach:
---`{ "path", name = "path", name = { bytes = "contents" } }`.
---@field if_exists? "error"|"skip"|"overwrite"
---@field rewind? boolean Allows a step below the newest.

---@class ckpt.BackgroundOptions: ckpt.SaveOptions
---@field wait false Gives a Job, and writes in the background.
---@field copy? boolean False takes no snapshot: change no tensor before `wait_captured`.

---@class ckpt.PruneOptions: ckpt.Options, ckpt.Rules
---@field dry_run? boolean
---@field rewound? boolean Also delete what rewinds have moved aside, but for the pinned.

---@class ckpt.Verdict
---@field checkpoint ckpt.Checkpoint
---@field action "keep"|"strip"|"drop"
---@field reason string
---@field bytes_freed integer

---@class ckpt.ExportOptions: ckpt.SourceOptions
---@field dtype? ckpt.Dtype
---@field max_shard_size? ckpt.Size
---@field exclude? ckpt.Patterns Files to leave out.

---@class ckpt.RunExportOptions: ckpt.ExportOptions
---@field step? ckpt.Step By default, "best".

---@class ckpt.SweepOptions: ckpt.ExportOptions
---@field metric? string By default, that of the stored policies, or Trainer's best_metric.
---@field mode? "min"|"max"
---@field per_run? integer How many of its best checkpoints each run puts forward.
---@field keep_best? integer How many of all those stay.
---@field export? string Where to keep an export of the winner.
---@field skip_last? integer This many runs, the last in natural order, may be live. 0: none.
---@field min_age? number So may a run that was written to within this many seconds. 0: none.
---@field final? boolean No run is live.
---@field single_writer? boolean No other process writes there: deleting needs no locks.
---@field dry_run? boolean

---@class ckpt.Trial
---@field name string
---@field standing "ranked"|"diverged"|"live"|"unscored"|"failed"
---@field reason string
---@field score number Its best, or NaN.
---@field step? integer
---@field parameters string A JSON object.
---@field verdicts ckpt.Verdict[]

---`tostring` gives a line for each trial.
---@class ckpt.Leaderboard
---@field trials ckpt.Trial[] From best to worst, and then those left alone.
---@field winner? ckpt.Checkpoint
---@field bytes_freed integer
---@field exported? "written"|"unchanged"|"better"
---@field metric? string
---@field mode? "min"|"max"
local Leaderboard = {}

---@class ckpt
---@field version string
---@field none userdata Stands for Python's None, where nil would leave a hole.
---@field Run ckpt.RunConstructor
local ckpt = {}

---Makes a tensor from a table of elements or a string of bytes, or else of zeros.
---@param dtype ckpt.Dtype
---@param shape integer[]
---@param data? table|string|ckpt.Element
---@return ckpt.Tensor
function ckpt.tensor(dtype, shape, data) end

---Makes a tensor of memory that something else owns. Strides and the offset count elements.
---The memory must be as large as the shape says, and an FFI type such as `double` must fit the
---dtype. The tensor keeps `owner` alive.
---@param pointer lightuserdata|userdata|ffi.cdata*
---@param dtype ckpt.Dtype
---@param shape integer[]
---@param options? {strides?: integer[], offset?: integer, owner?: any}
---@return ckpt.Tensor
function ckpt.wrap(pointer, dtype, shape, options) end

---Shares the elements of `tensor`, as the part at `start` (from 1) of one that many ranks hold.
---@param tensor ckpt.Tensor
---@param whole_shape integer[]
---@param start integer[]
---@param options? {replica?: boolean} A replica is saved by another rank, and only loaded here.
---@return ckpt.Tensor
function ckpt.block(tensor, whole_shape, start, options) end

---@param digits string
---@return ckpt.Integer
function ckpt.integer(digits) end

---Says which container a table is saved as.
---@generic T: table
---@param container T
---@param kind "dict"|"list"|"tuple"
---@return T
function ckpt.mark(container, kind) end

---Without a logger, warnings go to standard error.
---@param logger? fun(level: "info"|"warning", message: string)
function ckpt.set_logger(logger) end

---@param tensors table Tensors by name, or nested state.
---@param path string
---@param options? ckpt.SaveFileOptions
---@return true?, string? message, ckpt.Code? code
function ckpt.save_file(tensors, path, options) end

---@param path string A file, a sharded model or a model folder.
---@param options? ckpt.LoadOptions
---@return table?, string? message, ckpt.Code? code
function ckpt.load_file(path, options) end

---@param tensors table
---@param options? {metadata?: table<string, string>, dedupe?: boolean}
---@return string? bytes, string? message, ckpt.Code? code
function ckpt.save(tensors, options) end

---@param bytes string
---@param options? ckpt.LoadOptions
---@return table?, string? message, ckpt.Code? code
function ckpt.load(bytes, options) end

---Gives false if all is sound but something has no checksums.
---@param path string
---@param options? ckpt.Options
---@return boolean?, string? message, ckpt.Code? code
function ckpt.verify(path, options) end

---Fills the tensors of `target` in place. A mismatch gives no report.
---@param target table|userdata
---@param source ckpt.Source
---@param options? ckpt.RestoreOptions
---@return ckpt.Report?, string? message, ckpt.Code? code
function ckpt.restore(target, source, options) end

---@param source ckpt.Source
---@param dest string A tensor file or a model folder.
---@param options? ckpt.ConvertOptions
---@return ckpt.Report?, string? message, ckpt.Code? code
function ckpt.convert(source, dest, options) end

---@param sources ckpt.Source[]
---@param dest string A tensor file or a model folder.
---@param options? ckpt.AverageOptions
---@return string? dest, string? message, ckpt.Code? code
function ckpt.average(sources, dest, options) end

---Lists the tensors that are not the same.
---@param a ckpt.Source
---@param b ckpt.Source
---@param options? ckpt.SourceOptions
---@return ckpt.Difference[]?, string? message, ckpt.Code? code
function ckpt.diff(a, b, options) end

---Keeps the best checkpoints of the finished runs under `root`, and deletes the rest.
---@param root string
---@param options? ckpt.SweepOptions
---@return ckpt.Leaderboard?, string? message, ckpt.Code? code
function ckpt.sweep(root, options) end

---@param path string
---@param options? {verify?: boolean}
---@return ckpt.File?, string? message, ckpt.Code? code
function ckpt.safe_open(path, options) end

---@param path string
---@return ckpt.Checkpoint?, string? message, ckpt.Code? code
function ckpt.Checkpoint(path) end

---@class ckpt.RunConstructor
---@overload fun(path: string, options?: ckpt.RunOptions): ckpt.Run?, string?, ckpt.Code?
local RunConstructor = {}

---Opens a run whose options the CKPT_ environment variables override.
---@param defaults? ckpt.EnvOptions
---@return ckpt.Run?, string? message, ckpt.Code? code
function RunConstructor.from_env(defaults) end

---Indices start at 1. One of rank 1 can be indexed like a list. A float is rounded to F16 or BF16
---by way of F32. Each loaded tensor has its own elements, but the tensors of one load are freed
---together, when the last is collected.
---@class ckpt.Tensor
---@field [integer] ckpt.Element
---@operator len: integer
local Tensor = {}

---Has an incremental run store it apart from the tensors that change. It stays writable.
---@param frozen? boolean False takes the mark off.
---@return ckpt.Tensor self
function Tensor:freeze(frozen) end

---@return ckpt.Dtype
function Tensor:dtype() end

---@return integer[]
function Tensor:shape() end

---@return table|ckpt.Element
function Tensor:totable() end

---@return string
function Tensor:bytes() end

---@param ... integer An index for each dimension.
---@return ckpt.Element
function Tensor:get(...) end

---@param ... ckpt.Element An index for each dimension, and then the value.
function Tensor:set(...) end

---Sets every element. It first waits for any save that borrows the memory.
---@param value ckpt.Element
---@return ckpt.Tensor self
function Tensor:fill(value) end

---Sets the elements to those of `source`, which may overlap them. It waits as `fill` does.
---@param source ckpt.Tensor Of the same dtype and shape.
---@return ckpt.Tensor self
function Tensor:copy(source) end

---The address of a tensor without strides, for `ffi.cast`. It does not keep the tensor alive.
---@return lightuserdata
function Tensor:pointer() end

---@class ckpt.File
local File = {}

---@return string[]
function File:keys() end

---@return string[]
function File:offset_keys() end

---@return table<string, string>
function File:metadata() end

---@param name string
---@return ckpt.Tensor?, string? message, ckpt.Code? code
function File:get_tensor(name) end

---@return table<string, ckpt.Tensor>?, string? message, ckpt.Code? code
function File:get_tensors() end

---@param name string
---@return ckpt.Slice?, string? message, ckpt.Code? code
function File:get_slice(name) end

function File:close() end

---@class ckpt.Slice
local Slice = {}

---@return integer[]
function Slice:get_shape() end

---@return ckpt.Dtype
function Slice:get_dtype() end

---@param ... integer|integer[] For each dimension: an index, or {first, last, step}.
---@return ckpt.Tensor?, string? message, ckpt.Code? code
function Slice:read(...) end

---@class ckpt.Run
---@field path string
---@field remote? string The URL of its store.
---@field rank integer This process's number in the group, from 0.
---@field ranks integer
local Run = {}

---Loads the newest sound checkpoint.
---@param state ckpt.State
---@param options? ckpt.ResumeOptions
---@return ckpt.Checkpoint|ckpt.Start?, string? message, ckpt.Code? code
function Run:resume(state, options) end

---@param step integer
---@param state ckpt.State
---@param options? ckpt.SaveOptions
---@return ckpt.Checkpoint|true?, string? message, ckpt.Code? code
---@overload fun(self, step: integer, state: ckpt.State, options: ckpt.BackgroundOptions): ckpt.Job?
function Run:save(step, state, options) end

---Waits for the background save and the uploads, and gives a failure that no other call has given.
---@param options? ckpt.Options
---@return true?, string? message, ckpt.Code? code
function Run:wait(options) end

---Uploads the checkpoints that `remote` lacks, and deletes nothing.
---@param options? ckpt.Options
---@return integer? copied, string? message, ckpt.Code? code
function Run:push(options) end

---Downloads the checkpoints that the folder lacks, and deletes nothing.
---@param options? ckpt.Options
---@return integer? copied, string? message, ckpt.Code? code
function Run:pull(options) end

---Saves, with whatever `write` puts into the folder. The state and the options may be left out.
---@param step integer
---@param state? ckpt.State|function
---@param options? ckpt.SaveOptions|function
---@param write? fun(folder: string): any, string?
---@return ckpt.Checkpoint|true?, string? message, ckpt.Code? code
function Run:stage(step, state, options, write) end

---@param step integer
---@return boolean
function Run:should_save(step) end

function Run:request_save() end

---@return ckpt.Checkpoint[]?, string? message, ckpt.Code? code
function Run:checkpoints() end

---@return ckpt.Checkpoint|false?, string? message, ckpt.Code? code
function Run:latest() end

---@return ckpt.Checkpoint|false?, string? message, ckpt.Code? code
function Run:best() end

---The best `k`, best first.
---@param k integer
---@return ckpt.Checkpoint[]?, string? message, ckpt.Code? code
function Run:top(k) end

---The newest `n`, newest first.
---@param n integer
---@return ckpt.Checkpoint[]?, string? message, ckpt.Code? code
function Run:last(n) end

---Scores each checkpoint that lacks the metric, and gives the new scores by step.
---@param score fun(checkpoint: ckpt.Checkpoint): number|ckpt.Scores|nil, string?
---@param options? {metric?: string}
---@return table<integer, ckpt.Scores>?, string? message, ckpt.Code? code
function Run:evaluate(score, options) end

---@return {step: integer, metric: string, value: number, time: number}[]?, string?, ckpt.Code?
function Run:history() end

---@param options? ckpt.PruneOptions
---@return ckpt.Verdict[]?, string? message, ckpt.Code? code
function Run:prune(options) end

---@param step ckpt.Step
---@return true?, string? message, ckpt.Code? code
function Run:pin(step) end

---@param step ckpt.Step
---@return true?, string? message, ckpt.Code? code
function Run:unpin(step) end

---@param step ckpt.Step
---@param scores ckpt.Scores
---@return true?, string? message, ckpt.Code? code
function Run:score(step, scores) end

---@param dest string
---@param options? ckpt.RunExportOptions
---@return string? dest, string? message, ckpt.Code? code
function Run:export(dest, options) end

---Waits as `wait` does. The run is closed whatever the result.
---@return true?, string? message, ckpt.Code? code
function Run:close() end

---A save in the background. It goes on if this is collected.
---@class ckpt.Job
local Job = {}

---Waits for the save, and gives a failure each time that it is called. On success it gives true
---if the run is closed or the checkpoint is gone.
---@return ckpt.Checkpoint|true?, string? message, ckpt.Code? code
function Job:result() end

---Waits until the tensors may change. It says nothing of success.
function Job:wait_captured() end

---@return boolean
function Job:done() end

---@class ckpt.Checkpoint
---@field step integer
---@field path string A URL if it is only in a store.
---@field layout "libckpt"|"trainer"|"plain"
---@field ranks integer How many processes saved it.
---@field metrics ckpt.Scores
---@field metadata table<string, string>
---@field time number
---@field pinned boolean
---@field uploaded boolean A store held it when this handle was made.
---@field is_local boolean `path` is a local folder.
---@field resumed boolean
---@field items string[]
---@field files string[]
local Checkpoint = {}

---@param item string
---@return any, string? message, ckpt.Code? code
function Checkpoint:load(item) end

---@param name string
---@return string? path, string? message, ckpt.Code? code
function Checkpoint:file(name) end

---@param scores ckpt.Scores
---@return true?, string? message, ckpt.Code? code
function Checkpoint:score(scores) end

---@return true?, string? message, ckpt.Code? code
function Checkpoint:pin() end

---@return true?, string? message, ckpt.Code? code
function Checkpoint:unpin() end

---@param dest string
---@param options? ckpt.ExportOptions
---@return string? dest, string? message, ckpt.Code? code
function Checkpoint:export(dest, options) end

return ckpt
