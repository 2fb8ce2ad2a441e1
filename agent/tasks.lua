-- One service's task queue: EVAL this 0 QUEUE OPERATION ARGUMENT...
-- Each operation is atomic, uses the store's clock, and is safe to retry.
--
-- A lane holds the tasks that one caller has submitted. Keys, under QUEUE:
--   lane:CALLER:task:ID   hash: the task. The operator's CALLER is empty; other ids begin CALLER:
--   lane:CALLER:queue     sorted set: waiting ids, by the microsecond from which they may run
--   lane:CALLER:ended     sorted set: finished ids, by the time of their end
--   lane:CALLER:bytes     hash: the size of the `open` and of the `ended` tasks
--   lane:CALLER:done:ID   list: exists briefly after the task ends, to wake waiting clients
--   lanes, bell           set of callers; list that wakes idle workers
--   leases                sorted set: running ids, by the end of their lease
--   holders, held:REPLICA sets: the replicas that have tasks, and each one's ids
--   worker:REPLICA        hash: its session and settings
-- A caller may access only its own lane, so `submit`, `peek` and `cancel` use no other lane.
-- Workers of several releases share these keys, so no field may change its meaning.

local MOST_BYTES = 1024 * 1024
local MOST_TEXT = 16 * 1024
local MOST_TASKS = 100000
local MOST_LANE_BYTES = 256 * 1024 * 1024
local RETENTION = 7 * 24 * 3600 * 1000
local LONGEST_PAUSE = 60000
-- An attempt that has timed out keeps its lease this long, to stop its work.
local OVERTIME = 60000
local BATCH = 100

local call = redis.call
local base = ARGV[1] .. ':'
local clock = call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

local function caller_of(id) return id:match('^([^:]+):') or '' end
local function lane(caller) return base .. 'lane:' .. caller .. ':' end
local function key_of(id) return lane(caller_of(id)) .. 'task:' .. id end

local function fields(key, names)
  local values, found = call('HMGET', key, unpack(names)), {}
  for index, name in ipairs(names) do found[name] = values[index] or nil end
  return found
end

local function read(id)
  local task = fields(key_of(id), {
    'state', 'attempts', 'max_attempts', 'replica', 'token', 'settled', 'order', 'bytes',
    'lease', 'deadline', 'overdue', 'digest'})
  task.id, task.key, task.lane = id, key_of(id), lane(caller_of(id))
  task.owned = task.state == 'running' or task.state == 'cancelling'
  return task
end

local function worker(replica)
  return fields(base .. 'worker:' .. replica,
    {'session', 'settings', 'claims', 'used', 'leave_by', 'excused_until'})
end

local function ring()
  call('LPUSH', base .. 'bell', 1)
  call('LTRIM', base .. 'bell', 0, BATCH - 1)
end

local function trim(prefix)
  local ended, sizes = prefix .. 'ended', prefix .. 'bytes'
  for _ = 1, BATCH do
    local oldest = call('ZRANGE', ended, 0, 0, 'WITHSCORES')
    if not oldest[1] then return end
    if now - oldest[2] / 1000 < RETENTION and call('ZCARD', ended) <= MOST_TASKS
      and tonumber(call('HGET', sizes, 'ended') or 0) <= MOST_LANE_BYTES then return end
    local key = prefix .. 'task:' .. oldest[1]
    call('HINCRBY', sizes, 'ended', 0 - (call('HGET', key, 'bytes') or 0))
    call('DEL', key)
    call('ZREM', ended, oldest[1])
  end
end

local function conclude(task, state, added_bytes)
  local bytes = task.bytes + (added_bytes or 0)
  call('HSET', task.key, 'state', state, 'ended', now, 'bytes', bytes)
  call('HINCRBY', task.lane .. 'bytes', 'open', 0 - task.bytes)
  call('HINCRBY', task.lane .. 'bytes', 'ended', bytes)
  call('ZADD', task.lane .. 'ended', micros, task.id)
  call('LPUSH', task.lane .. 'done:' .. task.id, 1)
  call('PEXPIRE', task.lane .. 'done:' .. task.id, 10000)
  trim(task.lane)
end

local function unhold(id, replica)
  call('ZREM', base .. 'leases', id)
  call('SREM', base .. 'held:' .. replica, id)
  if call('SCARD', base .. 'held:' .. replica) == 0 then call('SREM', base .. 'holders', replica) end
end

local function requeue(task, order)
  call('HSET', task.key, 'state', 'queued')
  call('ZADD', task.lane .. 'queue', order, task.id)
  ring()
end

local function hand_back(task)
  call('HINCRBY', task.key, 'attempts', -1)
  requeue(task, task.order)
end

-- readyup masks any part of a secret that touches the mark.
local function shortened(text)
  local mark = '[\226\128\166]'
  return #text <= MOST_TEXT and text or text:sub(1, MOST_TEXT - #mark) .. mark
end

-- Records a failed attempt. Without `order`, the task is not retried.
local function fail_attempt(task, text, order)
  text = shortened(text)
  call('HSET', task.key, 'error', text)
  if order and tonumber(task.attempts) < tonumber(task.max_attempts) then
    requeue(task, order)
  else
    conclude(task, 'failed', #text)
  end
end

local function lose(task, why)
  local text = 'its owner ' .. task.replica .. ' was lost: ' .. why
  unhold(task.id, task.replica)
  if task.state == 'cancelling' then
    call('HSET', task.key, 'note', text)
    conclude(task, 'cancelled')
  elseif now < tonumber(worker(task.replica).excused_until or 0) then
    hand_back(task)
  else
    fail_attempt(task, text, task.order)
  end
end

local function lose_all(replica, why)
  local ids = call('SMEMBERS', base .. 'held:' .. replica)
  for _, id in ipairs(ids) do
    local task = read(id)
    if task.owned and task.replica == replica then lose(task, why) else unhold(id, replica) end
  end
  return #ids
end

local function uptime()
  local info = redis.pcall('INFO', 'server')
  local seconds = type(info) == 'string' and info:match('uptime_in_seconds:(%d+)')
  return seconds and math.max(seconds - 1, 0) * 1000 or math.huge
end

local function reap()
  local lapsed = call('ZRANGEBYSCORE', base .. 'leases', '-inf', now, 'LIMIT', 0, BATCH)
  local up = lapsed[1] and uptime()
  for _, id in ipairs(lapsed) do
    local task = read(id)
    if task.owned and up < tonumber(task.lease) then
      -- The store has just restarted, and workers could not renew leases while it was down.
      call('ZADD', base .. 'leases', now + task.lease - up, id)
    elseif task.state == 'running' then
      lose(task, 'its lease ran out')
    else
      -- A cancelled task no longer counts towards the replica's concurrency. It stays `cancelling`
      -- until the worker reports, or `bury` confirms that the container is dead.
      call('ZREM', base .. 'leases', id)
    end
  end
end

local function live(id) return tonumber(call('ZSCORE', base .. 'leases', id) or 0) > now end

local operations = {}

-- Operations for clients that submit tasks.

-- The remaining arguments name other queues, in which the id must not already exist.
function operations.submit(id, payload, ...)
  local task, digest = read(id), redis.sha1hex(payload)
  if task.state then return {task.digest == digest and 'exists' or 'differs'} end
  for _, other in ipairs({...}) do
    if call('EXISTS', other .. ':lane::task:' .. id) == 1 then return {'elsewhere', other} end
  end
  if #payload > MOST_BYTES then return {'large', MOST_BYTES} end
  local open = tonumber(call('HGET', task.lane .. 'bytes', 'open') or 0)
  if call('ZCARD', task.lane .. 'queue') >= MOST_TASKS or open + #payload > MOST_LANE_BYTES then
    return {'full', MOST_TASKS, MOST_LANE_BYTES}
  end
  call('SADD', base .. 'lanes', caller_of(id))
  call('HSET', task.key, 'payload', payload, 'digest', digest, 'bytes', #payload, 'attempts', 0,
    'submitted', now, 'order', micros)
  call('HINCRBY', task.lane .. 'bytes', 'open', #payload)
  call('DEL', task.lane .. 'done:' .. id)
  requeue(task, micros)
  return {'accepted'}
end

function operations.peek(id)
  local names = {
    'state', 'attempts', 'replica', 'result', 'error', 'reason', 'note', 'submitted', 'started',
    'ended'}
  local found, reply = fields(key_of(id), names), {}
  for _, name in ipairs(names) do
    if found[name] then
      reply[#reply + 1] = name
      reply[#reply + 1] = found[name]
    end
  end
  return reply
end

function operations.cancel(id, reason)
  local task = read(id)
  if task.state == 'queued' or task.state == 'running' then
    call('HSET', task.key, 'state', 'cancelling', 'reason', shortened(reason))
    if call('ZREM', task.lane .. 'queue', id) == 1 then conclude(task, 'cancelled') end
  end
  return operations.peek(id)
end

-- Operations for workers.

function operations.register(replica, session, settings)
  local key, known = base .. 'worker:' .. replica, worker(replica)
  local once = cjson.decode(settings).ephemeral
  if known.session ~= session then
    lose_all(replica, 'it was restarted')
    call('HDEL', key, 'leave_by', 'excused_until')
    call('HSET', key, 'session', session, 'settings', settings, 'claims', 0)
    -- Expire the key in case nothing deletes it. A worker that runs longer registers again.
    call('PEXPIRE', key, RETENTION)
  end
  return {once and known.used and 'spent' or 'ok'}
end

local function next_due()
  local best, order
  for _, caller in ipairs(call('SMEMBERS', base .. 'lanes')) do
    local head = call('ZRANGE', lane(caller) .. 'queue', 0, 0, 'WITHSCORES')
    if head[1] and (caller_of(head[1]) ~= caller or read(head[1]).state ~= 'queued') then
      call('ZREM', lane(caller) .. 'queue', head[1])
    elseif head[1] and (not best or tonumber(head[2]) < order) then
      best, order = head[1], tonumber(head[2])
    end
  end
  return best, order
end

local function assignment(id)
  local task = fields(key_of(id), {'token', 'attempts', 'payload', 'order'})
  return {'task', id, task.token, task.attempts, task.order, task.payload}
end

function operations.claim(replica, session, number)
  local known, token = worker(replica), session .. '-' .. number
  if known.session ~= session then return {'unregistered'} end
  reap()
  local settings, busy = cjson.decode(known.settings), 0
  for _, id in ipairs(call('SMEMBERS', base .. 'held:' .. replica)) do
    if read(id).token == token then return assignment(id) end
    if live(id) then busy = busy + 1 end
  end
  if tonumber(number) <= tonumber(known.claims) then return {'stale'} end
  if known.leave_by or (settings.ephemeral and known.used) then return {'leave'} end
  if busy >= settings.concurrency then return {'busy'} end
  local id, order = next_due()
  if not id or order > micros then
    call('DEL', base .. 'bell')
    return {'idle', id and math.ceil((order - micros) / 1000) or -1}
  end
  local task, lease = read(id), math.ceil(settings.lease * 1000)
  call('ZREM', task.lane .. 'queue', id)
  call('HSET', task.key, 'state', 'running', 'attempts', task.attempts + 1, 'replica', replica,
    'token', token, 'started', now, 'lease', lease, 'max_attempts', settings.max_attempts,
    'deadline', now + math.ceil(settings.timeout * 1000), 'overdue', '')
  call('ZADD', base .. 'leases', now + lease, id)
  call('SADD', base .. 'held:' .. replica, id)
  call('SADD', base .. 'holders', replica)
  call('HSET', base .. 'worker:' .. replica, 'claims', number, 'used', 1)
  call('PEXPIRE', base .. 'worker:' .. replica, RETENTION)
  return assignment(id)
end

function operations.renew(id, token)
  local task = read(id)
  if not task.owned or task.token ~= token then return {'lost'} end
  if task.state == 'cancelling' or now < task.deadline + OVERTIME then
    call('ZADD', base .. 'leases', now + task.lease, id)
  end
  if task.state == 'cancelling' then return {'cancel'} end
  if now > tonumber(task.deadline) then
    call('HSET', task.key, 'overdue', 1)
    return {'timeout'}
  end
  local leave_by = worker(task.replica).leave_by
  return {leave_by and now > tonumber(leave_by) and 'leave' or 'ok'}
end

local function back_off(task)
  local ceiling = math.min(LONGEST_PAUSE, 1000 * 2 ^ math.min(task.attempts - 1, 16))
  local jitter = tonumber(redis.sha1hex(task.token):sub(1, 2), 16) / 255
  return micros + math.floor(ceiling * (0.5 + jitter / 2)) * 1000
end

-- Ends an attempt, if the token still owns it. Whatever the outcome, the work has stopped.
local function settle(id, token, outcome)
  local task = read(id)
  if task.settled == token then return {'ok'} end
  if not task.owned or task.token ~= token then return {'lost'} end
  call('HSET', task.key, 'settled', token)
  unhold(id, task.replica)
  if task.state == 'cancelling' then
    conclude(task, 'cancelled')
  elseif task.overdue ~= '' then
    local seconds = (task.deadline - call('HGET', task.key, 'started')) / 1000
    fail_attempt(task, 'it timed out after ' .. seconds .. 's', back_off(task))
  else
    outcome(task)
  end
  return {'ok'}
end

function operations.succeed(id, token, result)
  return settle(id, token, function(task)
    if #result > MOST_BYTES then
      return fail_attempt(task, 'its result has ' .. #result .. ' bytes; the limit is ' .. MOST_BYTES)
    end
    call('HSET', task.key, 'result', result)
    call('HDEL', task.key, 'payload', 'error')
    conclude(task, 'succeeded', #result - task.bytes)
  end)
end

function operations.fail(id, token, text)
  return settle(id, token, function(task) fail_attempt(task, text, back_off(task)) end)
end

function operations.reject(id, token, text)
  return settle(id, token, function(task) fail_attempt(task, text) end)
end

function operations.release(id, token) return settle(id, token, hand_back) end

-- Operations for the supervisor.

function operations.show(id)
  reap()
  return operations.peek(id)
end

-- Returns the number of waiting tasks, the number of unexpired leases, and each replica that holds
-- tasks, with its session and whether it has an unexpired lease.
function operations.load()
  reap()
  local queued, holders = 0, {}
  for _, caller in ipairs(call('SMEMBERS', base .. 'lanes')) do
    queued = queued + call('ZCARD', lane(caller) .. 'queue')
    trim(lane(caller))
  end
  for _, replica in ipairs(call('SMEMBERS', base .. 'holders')) do
    local leased = 0
    for _, id in ipairs(call('SMEMBERS', base .. 'held:' .. replica)) do
      if live(id) then leased = 1 end
    end
    holders[#holders + 1] = {replica, worker(replica).session or '', leased}
  end
  return {queued, call('ZCOUNT', base .. 'leases', '(' .. now, '+inf'), holders}
end

-- Returns the ids of all held tasks and, for each lane, of up to `most` waiting tasks (next to run
-- first) and the `most` that ended last.
function operations.list(most)
  local ids = {}
  local function add(found) for _, id in ipairs(found) do ids[#ids + 1] = id end end
  for _, replica in ipairs(call('SMEMBERS', base .. 'holders')) do
    add(call('SMEMBERS', base .. 'held:' .. replica))
  end
  for _, caller in ipairs(call('SMEMBERS', base .. 'lanes')) do
    add(call('ZRANGE', lane(caller) .. 'queue', 0, most - 1))
    add(call('ZRANGE', lane(caller) .. 'ended', 0 - most, -1))
  end
  return ids
end

-- Takes the tasks from a session whose container is dead. A container that has restarted has a new
-- session, and keeps its tasks.
function operations.bury(replica, session, why)
  if (worker(replica).session or '') ~= session then return 0 end
  return lose_all(replica, why)
end

-- Takes the tasks from a container that is stopped, and stays stopped until the caller starts it.
function operations.vacate(replica, why) return lose_all(replica, why) end

function operations.forget(replica, why)
  local lost = lose_all(replica, why)
  call('DEL', base .. 'worker:' .. replica)
  return lost
end

-- Records that readyup will stop the replica within `within` milliseconds. Tasks that this
-- interrupts are requeued without counting the attempt.
function operations.excuse(replica, within)
  if not worker(replica).session then return 0 end
  call('HSET', base .. 'worker:' .. replica, 'excused_until', now + within + OVERTIME)
  return call('SCARD', base .. 'held:' .. replica)
end

-- Stops assigning tasks to the replica, and gives it `within` milliseconds to finish its current
-- ones. Returns how many it has.
function operations.drain(replica, within)
  if not worker(replica).session then return 0 end
  call('HSETNX', base .. 'worker:' .. replica, 'leave_by', now + within)
  ring()
  return call('SCARD', base .. 'held:' .. replica)
end

local operation = operations[ARGV[2]]
if not operation then return redis.error_reply('ERR no such task operation') end
return operation(unpack(ARGV, 3))
