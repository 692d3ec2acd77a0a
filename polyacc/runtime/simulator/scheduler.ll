; Runs the coroutines of a simulated block, one warp at a time, and keeps the trace of watched kernels.
; It enforces no rule: threads that disagree about a barrier are all let go, and the trace shows it.

define internal i64 @threads_in_block(ptr %call) {
  %x = load i64, ptr %call->block_x
  %y = load i64, ptr %call->block_y
  %z = load i64, ptr %call->block_z
  %rows = mul i64 %y, %z
  %threads = mul i64 %rows, %x
  ret i64 %threads
}

define internal ptr @thread_at(ptr %threads, i64 %number) {
  %thread = getelementptr [$THREAD_WORDS x i64], ptr %threads, i64 %number
  ret ptr %thread
}

; Makes the records of a block's threads, in whole warps: a lane that does not exist is always done.
define ptr @open_threads(ptr %call) {
entry:
  %count = call i64 @threads_in_block(ptr %call)
  %padded = add i64 %count, 31
  %words = mul i64 %padded, $THREAD_WORDS
  %threads = call ptr @calloc(i64 %words, i64 $WORD_BYTES)
  %failed = icmp eq ptr %threads, null
  br i1 %failed, label %fail, label %next
fail:
  store i64 $Status.NO_MEMORY, ptr %call->stopped
  ret ptr null
next:
  %number = phi i64 [0, %entry], [%following, %next]
  %thread = call ptr @thread_at(ptr %threads, i64 %number)
  store ptr %call, ptr %thread->call
  store i64 %number, ptr %thread->number
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %next, label %done
done:
  ret ptr %threads
}

; A thread keeps its coroutine's frame from one block to the next.
define ptr @thread_frame(ptr %thread, i64 %bytes) {
entry:
  %kept = load ptr, ptr %thread->frame
  %missing = icmp eq ptr %kept, null
  br i1 %missing, label %make, label %done
make:
  %made = call ptr @malloc(i64 %bytes)
  store ptr %made, ptr %thread->frame
  %failed = icmp eq ptr %made, null
  br i1 %failed, label %fail, label %done
fail:
  %call = load ptr, ptr %thread->call
  store i64 $Status.NO_MEMORY, ptr %call->stopped
  ret ptr null
done:
  %frame = phi ptr [%kept, %entry], [%made, %make]
  ret ptr %frame
}

define void @close_threads(ptr %call, ptr %threads) {
entry:
  %count = call i64 @threads_in_block(ptr %call)
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %next]
  %thread = call ptr @thread_at(ptr %threads, i64 %number)
  %frame = load ptr, ptr %thread->frame
  call void @free(ptr %frame)
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %next, label %done
done:
  call void @free(ptr %threads)
  ret void
}

; Gives whether the launch goes on.
define i1 @run_block(ptr %call, ptr %threads, i64 %block) {
entry:
  %count = call i64 @threads_in_block(ptr %call)
  %begun = call i1 @trace(ptr %call, i64 $Event.BLOCK_BEGINS, i64 0, i64 0, i64 %block)
  br i1 %begun, label %next.warp, label %done
next.warp:
  %first = phi i64 [0, %entry], [%following, %next.warp], [0, %release]
  %earlier = phi i64 [0, %entry], [%waiting, %next.warp], [0, %release]
  %warp = call ptr @thread_at(ptr %threads, i64 %first)
  call i1 @trace(ptr %call, i64 $Event.WARP_BEGINS, i64 0, i64 %first, i64 0)
  %alive = call i64 @run_warp(ptr %call, ptr %warp, i64 %first)
  %waiting = or i64 %earlier, %alive
  %following = add i64 %first, 32
  %more = icmp ult i64 %following, %count
  br i1 %more, label %next.warp, label %all.ran
all.ran:
  %finished = icmp eq i64 %waiting, 0
  br i1 %finished, label %done, label %release
release:
  %released = call i1 @trace(ptr %call, i64 $Event.BLOCK_RELEASED, i64 0, i64 0, i64 0)
  br i1 %released, label %next.warp, label %done
done:
  %stopped = load i64, ptr %call->stopped
  %goes.on = icmp eq i64 %stopped, 0
  ret i1 %goes.on
}

; Resumes every lane that is not done, and goes on until none can. Gives the lanes that are left waiting.
define internal i64 @run_warp(ptr %call, ptr %warp, i64 %first) noinline {
entry:
  %done.before = call i64 @lanes_in(ptr %warp, i64 $ThreadState.DONE)
  %living = xor i64 %done.before, 4294967295
  br label %round
round:
  %runnable = phi i64 [%living, %entry], [%runnable.next, %round]
  call void @resume(ptr %warp, i64 %runnable)
  %done = call i64 @lanes_in(ptr %warp, i64 $ThreadState.DONE)
  %alive = xor i64 %done, 4294967295
  %ready = call i64 @lanes_in(ptr %warp, i64 $ThreadState.READY)
  %released = call i64 @release_lanes(ptr %call, ptr %warp, i64 %first, i64 %alive)
  %runnable.next = or i64 %ready, %released
  %again = icmp ne i64 %runnable.next, 0
  br i1 %again, label %round, label %stuck
stuck:
  ret i64 %alive
}

define internal i64 @lanes_in(ptr %warp, i64 %wanted) noinline {
entry:
  br label %next
next:
  %lane = phi i64 [0, %entry], [%following, %next]
  %found = phi i64 [0, %entry], [%lanes, %next]
  %thread = call ptr @thread_at(ptr %warp, i64 %lane)
  %state = load i64, ptr %thread->state
  %in.turn = and i64 %state, 3
  %matches = icmp eq i64 %in.turn, %wanted
  %flag = zext i1 %matches to i64
  %bit = shl i64 %flag, %lane
  %lanes = or i64 %found, %bit
  %following = add i64 %lane, 1
  %more = icmp ult i64 %following, 32
  br i1 %more, label %next, label %done
done:
  ret i64 %lanes
}

define internal ptr @lowest_lane(ptr %warp, i64 %lanes) {
  %lane = call i64 @llvm.cttz(i64 %lanes, i1 true)
  %thread = call ptr @thread_at(ptr %warp, i64 %lane)
  ret ptr %thread
}

define internal i64 @without_lowest(i64 %lanes) {
  %below = sub i64 %lanes, 1
  %rest = and i64 %lanes, %below
  ret i64 %rest
}

define internal void @resume(ptr %warp, i64 %lanes) {
entry:
  br label %test
test:
  %left = phi i64 [%lanes, %entry], [%rest, %next]
  %none = icmp eq i64 %left, 0
  br i1 %none, label %done, label %next
next:
  %thread = call ptr @lowest_lane(ptr %warp, i64 %left)
  store i64 0, ptr %thread->observed
  %coroutine = load ptr, ptr %thread->coroutine
  call void @llvm.coro.resume(ptr %coroutine)
  %rest = call i64 @without_lowest(i64 %left)
  br label %test
done:
  ret void
}

; Completes each shuffle or warp barrier at which all the living lanes of its mask have arrived.
define internal i64 @release_lanes(ptr %call, ptr %warp, i64 %first, i64 %alive) {
entry:
  %waiting = call i64 @lanes_in(ptr %warp, i64 $ThreadState.AT_WARP_BARRIER)
  br label %test
test:
  %left = phi i64 [%waiting, %entry], [%rest, %gather], [%rest, %complete]
  %released = phi i64 [0, %entry], [%released, %gather], [%more.released, %complete]
  %none = icmp eq i64 %left, 0
  br i1 %none, label %done, label %gather
gather:
  %leader = call ptr @lowest_lane(ptr %warp, i64 %left)
  %mask = load i64, ptr %leader->lanes
  %group = call i64 @lanes_with_mask(ptr %warp, i64 %left, i64 %mask)
  %rest = xor i64 %left, %group
  %needed = and i64 %mask, %alive
  %present = and i64 %needed, %group
  %all.here = icmp eq i64 %present, %needed
  br i1 %all.here, label %complete, label %test
complete:
  call void @exchange(ptr %warp, i64 %group)
  call i1 @trace(ptr %call, i64 $Event.LANES_RELEASED, i64 0, i64 %first, i64 %group)
  %more.released = or i64 %released, %group
  br label %test
done:
  ret i64 %released
}

define internal i64 @lanes_with_mask(ptr %warp, i64 %lanes, i64 %mask) {
entry:
  br label %next
next:
  %left = phi i64 [%lanes, %entry], [%rest, %next]
  %found = phi i64 [0, %entry], [%group, %next]
  %thread = call ptr @lowest_lane(ptr %warp, i64 %left)
  %rest = call i64 @without_lowest(i64 %left)
  %bit = xor i64 %left, %rest
  %own = load i64, ptr %thread->lanes
  %same = icmp eq i64 %own, %mask
  %member = select i1 %same, i64 %bit, i64 0
  %group = or i64 %found, %member
  %more = icmp ne i64 %rest, 0
  br i1 %more, label %next, label %done
done:
  ret i64 %group
}

define internal void @exchange(ptr %warp, i64 %lanes) {
entry:
  br label %next
next:
  %left = phi i64 [%lanes, %entry], [%rest, %next]
  %thread = call ptr @lowest_lane(ptr %warp, i64 %left)
  %lane = load i64, ptr %thread->partner
  %partner = call ptr @thread_at(ptr %warp, i64 %lane)
  %value = load i128, ptr %partner->offered, align 8
  store i128 %value, ptr %thread->received, align 8
  %rest = call i64 @without_lowest(i64 %left)
  %more = icmp ne i64 %rest, 0
  br i1 %more, label %next, label %done
done:
  ret void
}

; ---- The trace. Each of these gives whether the thread goes on.

define internal i1 @trace(ptr %call, i64 %event, i64 %site, i64 %thread, i64 %value) noinline {
entry:
  %stopped = load i64, ptr %call->stopped
  %running = icmp eq i64 %stopped, 0
  %trace = load ptr, ptr %call->trace
  %watched = icmp ne ptr %trace, null
  %wanted = and i1 %running, %watched
  br i1 %wanted, label %append, label %done
append:
  %count = load i64, ptr %call->traced
  %at = getelementptr [4 x i64], ptr %trace, i64 %count
  %one = insertvalue [4 x i64] poison, i64 %event, 0
  %two = insertvalue [4 x i64] %one, i64 %site, 1
  %three = insertvalue [4 x i64] %two, i64 %thread, 2
  %four = insertvalue [4 x i64] %three, i64 %value, 3
  store [4 x i64] %four, ptr %at
  %traced = add i64 %count, 1
  store i64 %traced, ptr %call->traced
  %full = icmp eq i64 %traced, $TRACE_EVENTS
  br i1 %full, label %drain, label %done
drain:
  %status = call i32 @call_python(ptr %call, i64 $Request.DRAIN_TRACE, i64 0, i64 0, i64 0)
  %word = sext i32 %status to i64
  store i64 %word, ptr %call->stopped
  %drained = icmp eq i32 %status, 0
  ret i1 %drained
done:
  ret i1 %running
}

define i1 @observe(ptr %thread, i64 %event, i64 %site, i64 %value) {
  %before = load i64, ptr %thread->observed
  %observed = add i64 %before, 1
  store i64 %observed, ptr %thread->observed
  %call = load ptr, ptr %thread->call
  %number = load i64, ptr %thread->number
  %goes.on = call i1 @trace(ptr %call, i64 %event, i64 %site, i64 %number, i64 %value)
  ret i1 %goes.on
}

; A thread ends before an access that is out of bounds.
define i1 @observe_access(ptr %thread, i64 %site, i64 %offset, i1 %within.shape) {
  %call = load ptr, ptr %thread->call
  %bounds = load ptr, ptr %call->bounds
  %least.at = getelementptr [2 x i64], ptr %bounds, i64 %site, i64 0
  %greatest.at = getelementptr [2 x i64], ptr %bounds, i64 %site, i64 1
  %least = load i64, ptr %least.at
  %greatest = load i64, ptr %greatest.at
  %not.below = icmp sge i64 %offset, %least
  %not.above = icmp sle i64 %offset, %greatest
  %within.memory = and i1 %not.below, %not.above
  %valid = and i1 %within.memory, %within.shape
  %event = select i1 %valid, i64 $Event.SITE, i64 $Event.OUT_OF_BOUNDS
  %traced = call i1 @observe(ptr %thread, i64 %event, i64 %site, i64 %offset)
  %goes.on = and i1 %valid, %traced
  ret i1 %goes.on
}
