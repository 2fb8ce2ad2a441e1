-- The events and the log lines of one service's tasks: EVAL this 0 QUEUE OPERATION ARGUMENT...
-- Each operation is atomic and safe to retry. tasks.lua has the tasks themselves.
--
-- A journal holds one list of entries for each task. Each lane has a journal of events, under
-- QUEUE:lane:CALLER:events. The log's is under QUEUE:log, where no caller can read it. Its keys:
--   task:ID   list: the task's newest entries, each `ATTEMPT TEXT`. A bare `ATTEMPT` begins one.
--             The log has `ATTEMPT@TIME TEXT`, in milliseconds, except from an earlier release
--   sizes     hash: the size of each list, and under the empty name their sum
--   written   sorted set: ids, by the time of their last entry
-- A task numbers its entries from 1, through all its attempts. The task's hash has the count, so
-- a reader learns what is missing even when the list is gone.
-- A client that waits is listed in the task's field `watchers`, and gets the task's id in the list
-- QUEUE:lane:CALLER:mailbox:NAME at each change.

local MIB = 1024 * 1024
local LIMITS = {
  events = {entries = 100000, task_bytes = 16 * MIB, bytes = 64 * MIB},
  log = {entries = 1000, task_bytes = MIB, bytes = 64 * MIB},
}
local RETENTION = 24 * 3600 * 1000
-- About what the store needs for an entry and for a list, besides the text.
local ENTRY_BYTES, LIST_BYTES = 16, 512
local PAGE_ENTRIES, PAGE_BYTES = 1000, MIB
local WATCH_TIME, MAX_WATCHERS = 30000, 100

local call = redis.call
local base = ARGV[1] .. ':'
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Returns a task, with its place in the journal of that kind.
local function read(id, kind)
  local lane = base .. 'lane:' .. (id:match('^([^:]+):') or '') .. ':'
  local task = {id = id, kind = kind, lane = lane, key = lane .. 'task:' .. id}
  local values = call('HMGET', task.key, 'state', 'token', 'attempts', 'watchers',
    kind .. '_count', kind .. '_token', kind .. '_number')
  task.state, task.token, task.attempts, task.watchers = unpack(values, 1, 4)
  -- All the entries so far; the attempt that wrote the last one, and that attempt's number for it.
  task.count, task.writer, task.number = tonumber(values[5]) or 0, values[6], tonumber(values[7])
  task.owned = task.state == 'running' or task.state == 'cancelling'
  task.journal = kind == 'log' and base .. 'log:' or lane .. 'events:'
  task.list = task.journal .. 'task:' .. id
  return task
end

-- The same as in tasks.lua.
local function notify(task)
  for name, till in (task.watchers or ''):gmatch('(%x+)=(%d+)') do
    local mailbox = task.lane .. 'mailbox:' .. name
    if tonumber(till) > now and type(redis.pcall('RPUSH', mailbox, task.id)) == 'number' then
      call('LTRIM', mailbox, -10000, -1)
      call('PEXPIRE', mailbox, 10000)
    end
  end
end

-- A watch is renewed only when half of it has passed, so that most reads write nothing to disk.
local function watch(task, name)
  if not name or not (task.owned or task.state == 'queued') then return end
  local kept = {}
  for other, till in (task.watchers or ''):gmatch('(%x+)=(%d+)') do
    if other == name and till - now > WATCH_TIME / 2 then return end
    if other ~= name and tonumber(till) > now then kept[#kept + 1] = other .. '=' .. till end
  end
  if #kept >= MAX_WATCHERS then return end
  kept[#kept + 1] = name .. '=' .. (now + WATCH_TIME)
  call('HSET', task.key, 'watchers', table.concat(kept, ' '))
end

-- Returns the new size of the task's list, and of the journal.
local function resize(journal, id, bytes)
  local sizes = journal .. 'sizes'
  return call('HINCRBY', sizes, id, bytes), call('HINCRBY', sizes, '', bytes)
end

-- Deletes a task's entries, and returns the new size of the journal.
local function discard(journal, id)
  local _, total = resize(journal, id, 0 - (call('HGET', journal .. 'sizes', id) or 0))
  call('HDEL', journal .. 'sizes', id)
  call('ZREM', journal .. 'written', id)
  call('DEL', journal .. 'task:' .. id)
  return total
end

-- A store with a memory limit refuses every write once it is full, so a journal takes a sixteenth
-- of it at most. INFO is slow, and is asked only when the journal has grown by 64 KiB.
local function most_bytes(task, total, added)
  local most = LIMITS[task.kind].bytes
  if total % 65536 >= added then return most end
  local info = redis.pcall('INFO', 'memory')
  local memory = type(info) == 'string' and tonumber(info:match('\nmaxmemory:(%d+)')) or 0
  return memory > 0 and math.min(most, memory / 16) or most
end

-- Drops the task's oldest entries, and then the lists of the tasks that have been silent longest.
local function make_room(task, length, size, total, most)
  local limits, freed = LIMITS[task.kind], 0
  while length > 1
    and (length > limits.entries or size - freed > math.min(limits.task_bytes, most)) do
    freed, length = freed + #call('LPOP', task.list) + ENTRY_BYTES, length - 1
  end
  if freed > 0 then size, total = resize(task.journal, task.id, 0 - freed) end
  while total > most do
    local oldest = call('ZRANGE', task.journal .. 'written', 0, 1)
    local other = oldest[1] ~= task.id and oldest[1] or oldest[2]
    if not other then return end
    total = discard(task.journal, other)
  end
end

local function append(task, entries)
  local journal, added = task.journal, 0
  local expired = call('ZRANGEBYSCORE', journal .. 'written', 0, now - RETENTION, 'LIMIT', 0, 100)
  for _, id in ipairs(expired) do discard(journal, id) end
  -- An earlier task may have had the same id.
  if task.count == 0 or call('LLEN', task.list) == 0 then
    discard(journal, task.id)
    added = LIST_BYTES
  end
  for _, entry in ipairs(entries) do added = added + #entry + ENTRY_BYTES end
  local length = call('RPUSH', task.list, unpack(entries))
  local size, total = resize(journal, task.id, added)
  task.count = task.count + #entries
  call('HSET', task.key, task.kind .. '_count', task.count)
  call('ZADD', journal .. 'written', now, task.id)
  for _, key in ipairs({task.list, journal .. 'sizes', journal .. 'written'}) do
    call('PEXPIRE', key, RETENTION)
  end
  make_room(task, length, size, total, most_bytes(task, total, added))
end

-- Marks where the latest attempt begins, unless it is the first or has been marked. Readers do this
-- too, since an attempt may emit nothing, and its worker may be of a release that has no events.
local function mark_attempt(task)
  if not task.token or task.token == task.writer then return end
  local is_first = task.count == 0 and not (task.owned and tonumber(task.attempts) > 1)
  task.number = 0
  if is_first then return end
  -- An attempt that was handed back has been taken off the count.
  append(task, {tostring(math.max(tonumber(task.attempts), 1))})
  call('HSET', task.key, task.kind .. '_token', task.token, task.kind .. '_number', 0)
end

-- An attempt numbers its own texts from 1, and `first` is the number of the first one here. Those
-- that the journal has had are skipped. Those that the worker has skipped count as dropped.
local function write(kind, id, token, first, ...)
  local task, texts, entries = read(id, kind), {...}, {}
  if not task.owned or task.token ~= token then return {'lost'} end
  if #texts > PAGE_ENTRIES then return {'many', PAGE_ENTRIES} end
  for _, text in ipairs(texts) do
    if #text > MIB then return {'large', MIB} end
  end
  local before = tonumber(first) - 1
  local head = kind == 'log' and task.attempts .. '@' .. now or task.attempts
  mark_attempt(task)
  for index = math.max(task.number - before, 0) + 1, #texts do
    entries[#entries + 1] = head .. ' ' .. texts[index]
  end
  if #entries == 0 then return {'ok'} end
  if before > task.number then
    discard(task.journal, id)
    task.count = task.count + before - task.number
  end
  append(task, entries)
  call('HSET', task.key, kind .. '_token', token, kind .. '_number', before + #texts)
  if kind == 'events' then notify(task) end
  return {'ok'}
end

-- Returns the task's state and attempts, the number of its last entry, the number of the first one
-- that is returned, and the entries that follow `after`. Returns nothing for an unknown task.
local function page(task, after)
  if not task.state then return {} end
  local dropped = task.count - math.min(call('LLEN', task.list), task.count)
  local start, entries, bytes = math.max(tonumber(after), dropped), {}, 0
  while start + #entries < task.count and #entries < PAGE_ENTRIES and bytes < PAGE_BYTES do
    local from = start + #entries - dropped
    for _, entry in ipairs(call('LRANGE', task.list, from, from + 49)) do
      if bytes < PAGE_BYTES then entries[#entries + 1], bytes = entry, bytes + #entry end
    end
  end
  return {task.state, task.attempts, task.count, start + 1, entries}
end

local operations = {}

-- Operations for workers.

function operations.emit(...) return write('events', ...) end

function operations.log(...) return write('log', ...) end

-- Operations for clients. `watcher` is a name in hexadecimal, or is left out.

function operations.events(id, after, watcher)
  local task = read(id, 'events')
  watch(task, watcher)
  mark_attempt(task)
  return page(task, after)
end

-- Returns the names and values of the fields that say how the task has ended.
function operations.watch(id, watcher)
  local task, reply = read(id, 'events'), {}
  watch(task, watcher)
  local names = {'state', 'result', 'error', 'reason', 'ended'}
  for index, value in ipairs(call('HMGET', task.key, unpack(names))) do
    if value then
      reply[#reply + 1] = names[index]
      reply[#reply + 1] = value
    end
  end
  return reply
end

-- An operation for the supervisor.

function operations.lines(id, after) return page(read(id, 'log'), after) end

local operation = operations[ARGV[2]]
if not operation then return redis.error_reply('ERR no such event operation') end
return operation(unpack(ARGV, 3))
