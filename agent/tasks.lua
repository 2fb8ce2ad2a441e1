-- One service's task queue: EVAL this 0 QUEUE OPERATION ARGUMENT...
-- Each operation is atomic, uses the store's clock, and is safe to retry.
--
-- A lane holds the tasks that one caller has submitted. Keys, under QUEUE:
--   lane:CALLER:task:ID   hash: the task. The operator's CALLER is empty; other ids begin CALLER:
--   lane:CALLER:queue     sorted set: waiting ids, by the microsecond from which they may run
--   lane:CALLER:ended     sorted set: finished ids, by the time of their end
--   lane:CALLER:bytes     hash: the size of the `open` and of the `ended` tasks
--   lane:CALLER:done:ID   list: exists briefly after the task ends, to wake waiting clients
--   lane:CALLER:clock     hash: the latest time at which a task was queued
--   lane:CALLER:payloads  list: the size and id of each succeeded task that keeps a large payload
--   lane:CALLER:calls:PARENT  set: the ids of the tasks that one task of CALLER has submitted
--   lanes, bell           set of callers; list that wakes idle workers
--   leases                sorted set: running ids, by the end of their lease
--   holders, held:REPLICA sets: the replicas that have tasks, and each one's ids
--   worker:REPLICA        hash: its session and settings
--   split                 hash: how a deploy divides the tasks between old and new replicas
-- A caller may access only its own lane, so the operations for clients use no other lane.
-- events.lua has the operations for a task's events and log, and their keys.
-- Workers of several releases share these keys, so no field may change its meaning.

local MAX_BYTES = 1024 * 1024
local MAX_TEXT = 16 * 1024
local MAX_TASKS = 100000
local MAX_LANE_BYTES = 256 * 1024 * 1024
local RETENTION = 7 * 24 * 3600 * 1000
local MAX_PAUSE = 60000
local MAX_DELAY = 30 * 24 * 3600 * 1000
local MAX_HISTORY = 20
-- A succeeded task keeps a small payload. Larger ones share a limit, and displace no result.
local SMALL_PAYLOAD = 512
local MAX_PAYLOAD_BYTES = 64 * 1024 * 1024
-- An attempt that has timed out keeps its lease this long, to stop its work.
local STOP_GRACE = 60000
local BATCH = 100
-- A worker asks for a task every second. One side of a split that has not for this long is gone.
local MAX_SILENCE = 3000
-- The most tasks that the new side of a split may catch up on, in percent.
local MAX_CREDIT = 500
-- A task's field `trial`: the side that took it, the split's id and the attempt's token.
local TRIAL = '^(%a+) (%S+) (.*)$'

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
    'lease', 'deadline', 'overdue', 'digest', 'trial', 'watchers'})
  task.id, task.key, task.lane = id, key_of(id), lane(caller_of(id))
  task.owned = task.state == 'running' or task.state == 'cancelling'
  return task
end

local function worker(replica)
  return fields(base .. 'worker:' .. replica,
    {'session', 'settings', 'claims', 'used', 'leave_by', 'excused_until', 'in_split'})
end

local function live(id) return tonumber(call('ZSCORE', base .. 'leases', id) or 0) > now end

local function wake_workers()
  call('LPUSH', base .. 'bell', 1)
  call('LTRIM', base .. 'bell', 0, BATCH - 1)
end

-- Wakes the clients that watch the task, which events.lua registers. That script has a copy of this
-- function, because a script in Redis cannot load another.
local function notify(task)
  for name, till in (task.watchers or ''):gmatch('(%x+)=(%d+)') do
    local mailbox = task.lane .. 'mailbox:' .. name
    if tonumber(till) > now and type(redis.pcall('RPUSH', mailbox, task.id)) == 'number' then
      call('LTRIM', mailbox, -10000, -1)
      call('PEXPIRE', mailbox, 10000)
    end
  end
end

local function trim(prefix)
  local ended, sizes = prefix .. 'ended', prefix .. 'bytes'
  for _ = 1, BATCH do
    local oldest = call('ZRANGE', ended, 0, 0, 'WITHSCORES')
    if not oldest[1] then return end
    if now - oldest[2] / 1000 < RETENTION and call('ZCARD', ended) <= MAX_TASKS
      and tonumber(call('HGET', sizes, 'ended') or 0) <= MAX_LANE_BYTES then return end
    local key = prefix .. 'task:' .. oldest[1]
    local task = fields(key, {'bytes', 'parent'})
    call('HINCRBY', sizes, 'ended', 0 - (task.bytes or 0))
    if task.parent then call('SREM', prefix .. 'calls:' .. task.parent, oldest[1]) end
    call('DEL', key)
    call('ZREM', ended, oldest[1])
  end
end

local function end_task(task, state, added_bytes)
  local bytes = task.bytes + (added_bytes or 0)
  call('HSET', task.key, 'state', state, 'ended', now, 'bytes', bytes)
  call('HINCRBY', task.lane .. 'bytes', 'open', 0 - task.bytes)
  call('HINCRBY', task.lane .. 'bytes', 'ended', bytes)
  call('ZADD', task.lane .. 'ended', micros, task.id)
  call('LPUSH', task.lane .. 'done:' .. task.id, 1)
  call('PEXPIRE', task.lane .. 'done:' .. task.id, 10000)
  notify(task)
  trim(task.lane)
end

-- Keeps the payload of a task that has succeeded, and deletes the oldest ones beyond the limit.
local function keep_payload(task)
  if tonumber(task.bytes) <= SMALL_PAYLOAD then return end
  local kept, sizes = task.lane .. 'payloads', task.lane .. 'bytes'
  call('RPUSH', kept, task.bytes .. ' ' .. task.id)
  local total = call('HINCRBY', sizes, 'payloads', task.bytes)
  while total > MAX_PAYLOAD_BYTES do
    local bytes, id = (call('LPOP', kept) or ''):match('^(%d+) (.*)$')
    if not id then return end
    local key = task.lane .. 'task:' .. id
    if call('HGET', key, 'state') == 'succeeded' then call('HDEL', key, 'payload') end
    total = call('HINCRBY', sizes, 'payloads', 0 - bytes)
  end
end

local function drop_lease(id, replica)
  call('ZREM', base .. 'leases', id)
  call('SREM', base .. 'held:' .. replica, id)
  if call('SCARD', base .. 'held:' .. replica) == 0 then call('SREM', base .. 'holders', replica) end
end

-- If the store's clock has stepped back, moves the lane's waiting tasks back with it. Returns
-- whether it has.
local function adjust_to_clock(prefix)
  local step = tonumber(call('HGET', prefix .. 'clock', 'queued') or 0) - micros
  if step <= 0 then return false end
  call('HSET', prefix .. 'clock', 'queued', micros)
  local waiting = call('ZRANGE', prefix .. 'queue', 0, -1)
  for _, id in ipairs(waiting) do call('ZINCRBY', prefix .. 'queue', 0 - step, id) end
  if tonumber(call('HGET', prefix .. 'bytes', 'reserved_until') or 0) > micros then
    call('HINCRBY', prefix .. 'bytes', 'reserved_until', 0 - step)
  end
  return true
end

-- A split can reserve a lane for the new replicas. Its tasks are then queued for the moment when
-- the reservation lapses, so workers of every release leave them until then. `due` has the time.
local function requeue(task, order)
  adjust_to_clock(task.lane)
  call('HSET', task.lane .. 'clock', 'queued', micros)
  local reserved = tonumber(call('HGET', task.lane .. 'bytes', 'reserved_until') or 0)
  if reserved > micros or order > micros then call('HSET', task.key, 'due', order) end
  if reserved > micros then
    order = math.max(order, reserved + call('ZCARD', task.lane .. 'queue'))
  end
  call('HSET', task.key, 'state', 'queued')
  call('ZADD', task.lane .. 'queue', order, task.id)
  wake_workers()
end

-- The task's first place in the queue. It is in the future if the clock has stepped back.
local function order_of(task) return math.min(tonumber(task.order), micros) end

local function delayed(milliseconds)
  return micros + math.floor(math.max(math.min(milliseconds, MAX_DELAY), 0) * 1000)
end

-- readyup masks any part of a secret that touches the mark.
local function shortened(text, most)
  local mark = '[\226\128\166]'
  most = most or MAX_TEXT
  return #text <= most and text or text:sub(1, most - #mark) .. mark
end

-- Adds an attempt that did not succeed to the field `history`, as a line of JSON.
local function add_history(task, outcome, text)
  local found, lines = fields(task.key, {'history', 'started'}), {}
  for line in (found.history or ''):gmatch('[^\n]+') do lines[#lines + 1] = line end
  local cause = shortened(text:match('^[^\n]*'), 200)
  lines[#lines + 1] = cjson.encode(
    {task.attempts, task.replica, found.started or '', tostring(now), outcome, cause})
  local first = math.max(#lines - MAX_HISTORY + 1, 1)
  call('HSET', task.key, 'history', table.concat(lines, '\n', first))
end

local function hand_back(task, order)
  call('HINCRBY', task.key, 'attempts', -1)
  requeue(task, order or order_of(task))
end

local function interrupt(task, text)
  add_history(task, 'interrupted', text or '')
  hand_back(task)
end

-- A trial is a task's first attempt, if it began during a split. Only trials are counted, so that
-- the retries of one bad task do not weigh on either side. Returns the side, if this was one.
local function count_trial(task, outcome)
  if not task.trial then return nil end
  local side, split_id, token = task.trial:match(TRIAL)
  if token ~= task.token then return nil end
  if call('HGET', base .. 'split', 'id') == split_id then
    call('HINCRBY', base .. 'split', side .. '_' .. outcome, 1)
  end
  return side
end

-- Records a failed attempt. Without `order`, the task is not retried, unless a new replica was on
-- trial: that costs the task nothing, and it waits only if the handler has chosen `order`.
local function fail_attempt(task, text, order, is_chosen)
  text = shortened(text)
  call('HSET', task.key, 'error', text)
  add_history(task, 'failed', text)
  if count_trial(task, 'failed') == 'new' then
    hand_back(task, is_chosen and order)
  elseif order and tonumber(task.attempts) < tonumber(task.max_attempts) then
    requeue(task, order)
  else
    end_task(task, 'failed', #text)
  end
end

local function lose(task, why)
  local text = 'its owner ' .. task.replica .. ' was lost: ' .. why
  drop_lease(task.id, task.replica)
  if task.state == 'cancelling' then
    call('HSET', task.key, 'note', text)
    add_history(task, 'cancelled', text)
    count_trial(task, 'failed')
    end_task(task, 'cancelled')
  elseif now < tonumber(worker(task.replica).excused_until or 0) then
    interrupt(task, text)
  else
    fail_attempt(task, text, order_of(task))
  end
end

local function lose_all(replica, why)
  local ids = call('SMEMBERS', base .. 'held:' .. replica)
  for _, id in ipairs(ids) do
    local task = read(id)
    if task.owned and task.replica == replica then lose(task, why) else drop_lease(id, replica) end
  end
  return #ids
end

local function uptime()
  local info = redis.pcall('INFO', 'server')
  local seconds = type(info) == 'string' and info:match('uptime_in_seconds:(%d+)')
  return seconds and math.max(seconds - 1, 0) * 1000 or math.huge
end

local function expire_leases()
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

local operations = {}

-- Operations for clients that submit tasks.

local function refusal_if_full(prefix, bytes)
  local open = tonumber(call('HGET', prefix .. 'bytes', 'open') or 0)
  if call('ZCARD', prefix .. 'queue') >= MAX_TASKS or open + bytes > MAX_LANE_BYTES then
    return {'full', MAX_TASKS, MAX_LANE_BYTES}
  end
end

-- The remaining arguments name other queues, in which the id must not already exist.
local function submit(id, payload, options, ...)
  local task, digest = read(id), redis.sha1hex(payload)
  if task.state then return {task.digest == digest and 'exists' or 'differs'} end
  for _, other in ipairs({...}) do
    if call('EXISTS', other .. ':lane::task:' .. id) == 1 then return {'elsewhere', other} end
  end
  if #payload > MAX_BYTES then return {'large', MAX_BYTES} end
  local refusal, order = refusal_if_full(task.lane, #payload), delayed(options.delay or 0)
  if refusal then return refusal end
  local traceparent = options.traceparent and options.traceparent:sub(1, 512)
  local parent = options.parent and options.parent:sub(1, 512)
  call('SADD', base .. 'lanes', caller_of(id))
  call('HSET', task.key, 'payload', payload, 'digest', digest, 'bytes', #payload, 'attempts', 0,
    'submitted', now, 'order', micros)
  if traceparent then call('HSET', task.key, 'traceparent', traceparent) end
  if parent then
    call('HSET', task.key, 'parent', parent)
    call('SADD', task.lane .. 'calls:' .. parent, id)
    call('PEXPIRE', task.lane .. 'calls:' .. parent, RETENTION + MAX_DELAY)
  end
  call('HINCRBY', task.lane .. 'bytes', 'open', #payload)
  call('DEL', task.lane .. 'done:' .. id)
  requeue(task, order)
  return {'accepted'}
end

function operations.submit(id, payload, ...) return submit(id, payload, {}, ...) end

-- `options` is a JSON object with any of `delay` in milliseconds, `traceparent` and `parent`.
function operations.enqueue(id, payload, options, ...)
  return submit(id, payload, cjson.decode(options), ...)
end

-- Returns the name and the value of each of these fields that the task has.
function operations.get(id, ...)
  local names = {...}
  local values, reply = call('HMGET', key_of(id), ...), {}
  for index, name in ipairs(names) do
    if values[index] then
      reply[#reply + 1] = name
      reply[#reply + 1] = values[index]
    end
  end
  return reply
end

function operations.peek(id)
  return operations.get(id, 'state', 'attempts', 'replica', 'result', 'error', 'reason', 'note',
    'submitted', 'started', 'ended')
end

-- Queues a failed or cancelled task again, with all its attempts. One `request` does so once.
function operations.retry(id, request)
  local task = read(id)
  if call('HGET', task.key, 'retry_request') == request then return {'accepted'} end
  if task.state ~= 'failed' and task.state ~= 'cancelled' then return {task.state or 'unknown'} end
  local bytes = call('HSTRLEN', task.key, 'payload')
  local refusal = refusal_if_full(task.lane, bytes)
  if refusal then return refusal end
  call('ZREM', task.lane .. 'ended', id)
  call('DEL', task.lane .. 'done:' .. id)
  call('HINCRBY', task.lane .. 'bytes', 'ended', 0 - task.bytes)
  call('HINCRBY', task.lane .. 'bytes', 'open', bytes)
  call('HDEL', task.key, 'error', 'reason', 'note', 'ended', 'due')
  call('HSET', task.key, 'attempts', 0, 'bytes', bytes, 'retried', now, 'retry_request', request)
  requeue(task, micros)
  return {'accepted'}
end

function operations.cancel(id, reason)
  local task = read(id)
  if task.state == 'queued' or task.state == 'running' then
    call('HSET', task.key, 'state', 'cancelling', 'reason', shortened(reason))
    if call('ZREM', task.lane .. 'queue', id) == 1 then end_task(task, 'cancelled') end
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
    -- `counts` tells this session from one of a release that does not count its trials.
    call('HSET', key, 'session', session, 'settings', settings, 'claims', 0, 'counts', session)
    if call('HEXISTS', base .. 'split', 'id') == 1 then call('HSET', key, 'in_split', 1) end
    -- Expire the key in case nothing deletes it. A worker that runs longer registers again.
    call('PEXPIRE', key, RETENTION)
  end
  return {once and known.used and 'spent' or 'ok'}
end

-- Returns the lane's next task, and the microsecond from which it may run.
local function head_of(caller)
  local queue = lane(caller) .. 'queue'
  local id, order = unpack(call('ZRANGE', queue, 0, 0, 'WITHSCORES'))
  if not id then return nil end
  local task = caller_of(id) == caller and fields(key_of(id), {'state', 'order'})
  if not task or task.state ~= 'queued' then
    call('ZREM', queue, id)
    return nil
  end
  order = tonumber(order)
  if order <= micros then return id, order end
  if adjust_to_clock(lane(caller)) then return head_of(caller) end
  -- Earlier releases do not record the clock. A task that is still in its first place is due.
  return id, order == tonumber(task.order) and micros or order
end

local function next_due()
  local best, best_order
  for _, caller in ipairs(call('SMEMBERS', base .. 'lanes')) do
    local id, order = head_of(caller)
    if id and (not best or order < best_order) then best, best_order = id, order end
  end
  return best, best_order
end

local function assignment(id, with_context)
  local task = fields(key_of(id),
    {'token', 'attempts', 'payload', 'order', 'traceparent', 'retried'})
  local reply = {'task', id, task.token, task.attempts, task.order, task.payload}
  if with_context then reply[7], reply[8] = task.traceparent or '', task.retried or '0' end
  return reply
end

local function is_busy(replica, concurrency)
  local held = base .. 'held:' .. replica
  local busy = call('SCARD', held)
  if busy < concurrency then return false end
  -- A task whose lease has run out does not count. Look for those only if the queue has any.
  local unleased = 0 - call('ZCOUNT', base .. 'leases', '(' .. now, '+inf')
  for _, holder in ipairs(call('SMEMBERS', base .. 'holders')) do
    unleased = unleased + call('SCARD', base .. 'held:' .. holder)
  end
  for _, id in ipairs(unleased ~= 0 and call('SMEMBERS', held) or {}) do
    if not live(id) then busy = busy - 1 end
  end
  return busy >= concurrency
end

-- A split gives the new replicas of a deploy a share of the tasks. It expires unless the deploy
-- renews it. The deploy names the old replicas, and any other counts as new. These functions are
-- defined only when they are needed, because defining them would slow down every operation.
local function splits()
  local function read_split()
    local split = fields(base .. 'split', {
      'id', 'weight', 'old', 'new', 'lanes', 'since', 'credit', 'old_at', 'offered', 'offers'})
    if not split.id then return nil end
    for _, name in ipairs({'old', 'new', 'lanes'}) do split[name] = cjson.decode(split[name]) end
    for _, name in ipairs({'weight', 'credit', 'old_at'}) do split[name] = tonumber(split[name]) end
    return split
  end

  local function side_of(split, replica)
    for _, name in ipairs(split.old) do
      if name == replica then return 'old' end
    end
    return 'new'
  end

  local function is_uncounted(replica)
    local known = fields(base .. 'worker:' .. replica, {'session', 'counts'})
    return known.session and known.counts ~= known.session
  end

  -- Each first attempt earns the new side `weight`, and one that it takes costs 100.
  local function add_credit(split, amount)
    split.credit = math.max(math.min(split.credit + amount, MAX_CREDIT), -100)
    call('HSET', base .. 'split', 'credit', split.credit)
  end

  -- Workers of a release with no splits count only their claims. Adds the latest ones to the split.
  local function add_uncounted_claims(split)
    for _, replica in ipairs(split.old) do
      if is_uncounted(replica) then
        local field, claims = 'claims:' .. replica, tonumber(worker(replica).claims)
        local before = tonumber(call('HGET', base .. 'split', field))
        if claims ~= before then call('HSET', base .. 'split', field, claims) end
        if before and claims ~= before then
          local added = claims > before and claims - before or claims
          add_credit(split, added * split.weight)
          call('HINCRBY', base .. 'split', 'uncounted_claims', added)
          call('HSET', base .. 'split', 'old_at', now)
          split.old_at = now
        end
      end
    end
  end

  -- Counting begins when a new replica first asks for a task.
  local function begin_counting(split)
    local held = 0
    for _, replica in ipairs(split.old) do
      local tasks = is_uncounted(replica) and call('SCARD', base .. 'held:' .. replica)
      held = held + (tasks or 0)
    end
    call('HSET', base .. 'split', 'since', micros, 'uncounted_claims', held)
  end

  -- Whether an old replica can be expected to take a task that has been due since `order`.
  local function has_old_worker(split, order)
    local is_recent = now - math.max(split.old_at, order / 1000) < MAX_SILENCE
    for _, replica in ipairs(split.old) do
      local known = worker(replica)
      if known.session and not known.leave_by then
        if is_recent then return true end
        for _, id in ipairs(call('SMEMBERS', base .. 'held:' .. replica)) do
          if live(id) then return true end
        end
      end
    end
    return false
  end

  local function has_idle_new_worker(split)
    for _, replica in ipairs(split.new) do
      local asked = tonumber(call('HGET', base .. 'split', 'idle:' .. replica) or 0)
      if now - asked < MAX_SILENCE and not worker(replica).leave_by then return true end
    end
    return false
  end

  local function next_reserved(split)
    for _, caller in ipairs(split.lanes) do
      local id = call('ZRANGE', lane(caller) .. 'queue', 0, 0)[1]
      local task = id and caller_of(id) == caller and fields(key_of(id), {'state', 'due'})
      if task and task.state == 'queued' and (tonumber(task.due) or 0) <= micros then return id end
    end
  end

  -- Wakes the next idle worker for a task that is the other side's, once for each worker at most.
  local function offer(split, id)
    local offers = split.offered == id and tonumber(split.offers) or 0
    if offers > #split.old + #split.new then return end
    call('HSET', base .. 'split', 'offered', id, 'offers', offers + 1)
    wake_workers()
  end

  -- Returns the task that a replica may take, and whether that is a trial. `id` is due next.
  local function take_share(split, replica, id, order)
    local side, reserved = side_of(split, replica), next_reserved(split)
    if side == 'new' then
      if not split.since then begin_counting(split) end
      add_uncounted_claims(split)
      if reserved then return reserved, false end
    end
    if id then
      local is_first = call('HEXISTS', key_of(id), 'error') == 0
      local is_owed = is_first and split.weight > 0 and split.credit + split.weight >= 50
      if side == 'old' and not (is_owed and has_idle_new_worker(split)) then
        call('HSET', base .. 'split', 'old_at', now)
        if is_first and split.since then add_credit(split, split.weight) end
        return id, is_first and split.since
      elseif side == 'new' and (is_owed or not has_old_worker(split, order)) then
        if is_owed then add_credit(split, split.weight - 100) end
        return id, is_first
      end
    end
    if side == 'new' then call('HSET', base .. 'split', 'idle:' .. replica, now) end
    call('DEL', base .. 'bell')
    if id or reserved then offer(split, reserved or id) end
    return nil
  end

  -- Returns the task for a claim, if there is one, and that attempt's `max_attempts`.
  local function claim(replica, token, due, order, max_attempts)
    local split = read_split()
    if not split then
      call('HDEL', base .. 'worker:' .. replica, 'in_split')
      return due, max_attempts
    end
    local side, id, is_trial = side_of(split, replica), take_share(split, replica, due, order)
    if not id then return nil end
    if is_trial then call('HSET', key_of(id), 'trial', side .. ' ' .. split.id .. ' ' .. token) end
    call('HDEL', base .. 'split', 'idle:' .. replica, 'offered')
    -- The next task may be the other side's.
    wake_workers()
    -- An earlier release that finds this attempt's lease lapsed must not fail the task for good.
    return id, is_trial and side == 'new' and max_attempts + 1 or max_attempts
  end

  -- Reserves a lane until that microsecond. With 0, its tasks are any worker's again.
  local function reserve(caller, till)
    local queue = lane(caller) .. 'queue'
    local before = tonumber(call('HGET', lane(caller) .. 'bytes', 'reserved_until'))
    call('HSET', lane(caller) .. 'bytes', 'reserved_until', till)
    if not before or before == 0 then return end
    for rank, id in ipairs(call('ZRANGEBYSCORE', queue, before, '+inf', 'LIMIT', 0, 10 * BATCH)) do
      local due = tonumber(call('HGET', key_of(id), 'due')) or micros
      call('ZADD', queue, till > 0 and math.max(till + rank, due) or due, id)
    end
    if till == 0 then wake_workers() end
  end

  -- Counts the tasks that uncounted workers have completed since the last call. Their other claims
  -- have failed, or are still held.
  local function add_uncounted_results(split, uncounted)
    for _, caller in ipairs(call('SMEMBERS', base .. 'lanes')) do
      local field = 'read:' .. caller
      local after = call('HGET', base .. 'split', field) or split.since
      local ended = call('ZRANGEBYSCORE', lane(caller) .. 'ended', '(' .. after, '+inf',
        'WITHSCORES', 'LIMIT', 0, 100 * BATCH)
      for index = 1, #ended, 2 do
        local task = fields(key_of(ended[index]), {'replica', 'state'})
        if uncounted[task.replica or ''] and task.state == 'succeeded' then
          call('HINCRBY', base .. 'split', 'old_succeeded', 1)
          call('HINCRBY', base .. 'split', 'uncounted_claims', -1)
        end
      end
      if ended[1] then call('HSET', base .. 'split', field, ended[#ended]) end
    end
  end

  -- Returns the succeeded, failed and unfinished trials of the new side, and then of the old side.
  local function tally(split)
    if not split.since then return {0, 0, 0, 0, 0, 0} end
    local uncounted, unfinished, held = {}, {new = 0, old = 0}, 0
    for _, replica in ipairs(split.old) do uncounted[replica] = is_uncounted(replica) end
    add_uncounted_claims(split)
    for _, is_so in pairs(uncounted) do
      if is_so then
        add_uncounted_results(split, uncounted)
        break
      end
    end
    for _, replica in ipairs(call('SMEMBERS', base .. 'holders')) do
      for _, id in ipairs(call('SMEMBERS', base .. 'held:' .. replica)) do
        local task = read(id)
        local side, split_id, token = (task.trial or ''):match(TRIAL)
        if uncounted[replica] then
          held = held + 1
        elseif token == task.token and split_id == split.id and unfinished[side] then
          unfinished[side] = unfinished[side] + 1
        end
      end
    end
    local function number(name) return tonumber(call('HGET', base .. 'split', name) or 0) end
    local old_failed = number('old_failed') + math.max(number('uncounted_claims') - held, 0)
    return {number('new_succeeded'), number('new_failed'), unfinished.new,
      number('old_succeeded'), old_failed, unfinished.old + held}
  end

  local function renew(id, weight, within, old, new, lanes)
    local key, before = base .. 'split', read_split()
    for _, caller in ipairs(before and before.lanes or {}) do
      if not lanes:find(cjson.encode(caller), 1, true) then reserve(caller, 0) end
    end
    if not before or before.id ~= id then
      call('DEL', key)
      call('HSET', key, 'id', id, 'credit', 0, 'old_at', 0)
    end
    call('HSET', key, 'weight', weight, 'old', old, 'new', new, 'lanes', lanes)
    call('PEXPIRE', key, within)
    local split = read_split()
    for _, replicas in ipairs({split.old, split.new}) do
      for _, replica in ipairs(replicas) do
        if worker(replica).session then
          call('HSET', base .. 'worker:' .. replica, 'in_split', 1)
        end
      end
    end
    for _, caller in ipairs(split.lanes) do reserve(caller, micros + within * 1000) end
    return tally(split)
  end

  local function finish()
    local split = read_split()
    for _, caller in ipairs(split and split.lanes or {}) do reserve(caller, 0) end
    call('DEL', base .. 'split')
    wake_workers()
    return {'ok'}
  end

  return {claim = claim, renew = renew, finish = finish}
end

function operations.claim(replica, session, number, with_context)
  local known, token = worker(replica), session .. '-' .. number
  if known.session ~= session then return {'unregistered'} end
  expire_leases()
  if tonumber(number) <= tonumber(known.claims) then
    for _, id in ipairs(call('SMEMBERS', base .. 'held:' .. replica)) do
      if call('HGET', key_of(id), 'token') == token then return assignment(id, with_context) end
    end
    return {'stale'}
  end
  local settings = cjson.decode(known.settings)
  if known.leave_by or (settings.ephemeral and known.used) then return {'leave'} end
  if is_busy(replica, settings.concurrency) then return {'busy'} end
  local id, order = next_due()
  local pause = id and order > micros and math.ceil((order - micros) / 1000)
  if pause then id = nil end
  local max_attempts = settings.max_attempts
  if known.in_split then
    id, max_attempts = splits().claim(replica, token, id, order, max_attempts)
  elseif not id then
    call('DEL', base .. 'bell')
  end
  if not id then return {'idle', pause or -1} end
  local task, lease = read(id), math.ceil(settings.lease * 1000)
  call('ZREM', task.lane .. 'queue', id)
  call('HSET', task.key, 'state', 'running', 'attempts', task.attempts + 1, 'replica', replica,
    'token', token, 'started', now, 'lease', lease, 'max_attempts', max_attempts,
    'deadline', now + math.ceil(settings.timeout * 1000), 'overdue', '')
  call('ZADD', base .. 'leases', now + lease, id)
  call('SADD', base .. 'held:' .. replica, id)
  call('SADD', base .. 'holders', replica)
  call('HSET', base .. 'worker:' .. replica, 'claims', number, 'used', 1)
  call('PEXPIRE', base .. 'worker:' .. replica, RETENTION)
  notify(task)
  return assignment(id, with_context)
end

function operations.renew(id, token)
  local task = read(id)
  if not task.owned or task.token ~= token then return {'lost'} end
  if task.state == 'cancelling' or now < task.deadline + STOP_GRACE then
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

-- Takes pairs of an id and a token, and returns the answer of `renew` for each.
function operations.renew_all(...)
  local words, reply = {...}, {}
  for index = 1, #words, 2 do
    reply[#reply + 1] = operations.renew(words[index], words[index + 1])[1]
  end
  return reply
end

local function back_off(task)
  local settings = cjson.decode(worker(task.replica).settings or '{}')
  local first = (settings.backoff or 1) * 1000
  local longest = settings.max_backoff and settings.max_backoff * 1000
    or math.max(first, MAX_PAUSE)
  local ceiling = math.min(longest, first * 2 ^ math.min(task.attempts - 1, 32))
  local jitter = tonumber(redis.sha1hex(task.token):sub(1, 2), 16) / 255
  return delayed(math.floor(ceiling * (0.5 + jitter / 2)))
end

-- Ends an attempt, if the token still owns it. Whatever the outcome, the work has stopped.
local function settle(id, token, outcome)
  local task = read(id)
  if task.settled == token then return {'ok'} end
  if not task.owned or task.token ~= token then return {'lost'} end
  call('HSET', task.key, 'settled', token)
  drop_lease(id, task.replica)
  if task.state == 'cancelling' then
    -- Callers cancel the tasks that hang, which would otherwise not count against a replica.
    count_trial(task, 'failed')
    add_history(task, 'cancelled', '')
    end_task(task, 'cancelled')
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
    if #result > MAX_BYTES then
      return fail_attempt(task, 'its result has ' .. #result .. ' bytes; the limit is ' .. MAX_BYTES)
    end
    call('HSET', task.key, 'result', result)
    call('HDEL', task.key, 'error')
    count_trial(task, 'succeeded')
    end_task(task, 'succeeded', #result - task.bytes)
    keep_payload(task)
  end)
end

-- `after` is the milliseconds until the next attempt, in place of the back-off.
function operations.fail(id, token, text, after)
  after = after and tonumber(after)
  return settle(id, token, function(task)
    fail_attempt(task, text, after and delayed(after) or back_off(task), after)
  end)
end

function operations.reject(id, token, text)
  return settle(id, token, function(task) fail_attempt(task, text) end)
end

function operations.release(id, token) return settle(id, token, interrupt) end

-- Operations for the supervisor.

function operations.show(id)
  expire_leases()
  return operations.peek(id)
end

-- Returns the number of waiting tasks, the number of unexpired leases, and each replica that holds
-- tasks, with its session and whether it has an unexpired lease. With `within`, only tasks that
-- are due in that many milliseconds count as waiting.
function operations.load(within)
  expire_leases()
  local queued, holders, horizon = 0, {}, within and delayed(tonumber(within)) or '+inf'
  for _, caller in ipairs(call('SMEMBERS', base .. 'lanes')) do
    local _, order = head_of(caller)
    local due = call('ZCOUNT', lane(caller) .. 'queue', '-inf', horizon)
    queued = queued + math.max(due, order and order <= micros and 1 or 0)
    trim(lane(caller))
  end
  for _, replica in ipairs(call('SMEMBERS', base .. 'holders')) do
    local leased = 0
    for _, id in ipairs(call('SMEMBERS', base .. 'held:' .. replica)) do
      if live(id) then
        leased = 1
        break
      end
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

-- Returns the ids of the tasks that one task of `caller` has submitted to this queue.
function operations.calls(caller, parent, most)
  return call('SRANDMEMBER', lane(caller) .. 'calls:' .. parent, most)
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
  call('HSET', base .. 'worker:' .. replica, 'excused_until', now + within + STOP_GRACE)
  return call('SCARD', base .. 'held:' .. replica)
end

-- Stops assigning tasks to the replica, and gives it `within` milliseconds to finish its current
-- ones. Returns how many it has.
function operations.drain(replica, within)
  if not worker(replica).session then return 0 end
  call('HSETNX', base .. 'worker:' .. replica, 'leave_by', now + within)
  wake_workers()
  return call('SCARD', base .. 'held:' .. replica)
end

-- Starts or renews a split for `within` milliseconds, and returns its tally. `old` and `new` are
-- JSON lists of running replicas, and `lanes` of the callers whose tasks only new replicas take.
function operations.split(id, weight, within, old, new, lanes)
  return splits().renew(id, weight, within, old, new, lanes)
end

function operations.end_split() return splits().finish() end

local operation = operations[ARGV[2]]
if not operation then return redis.error_reply('ERR no such task operation') end
return operation(unpack(ARGV, 3))
