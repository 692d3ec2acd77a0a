; Runs a cooperative grid: each block in turn up to the grid's barrier, and then all again from there.

; Makes the records of every block's threads. Gives null if there is no room.
define ptr @open_grid(ptr %call) {
entry:
  %blocks = load i64, ptr %call->grid_x
  %grid = call ptr @calloc(i64 %blocks, i64 $WORD_BYTES)
  %failed = icmp eq ptr %grid, null
  br i1 %failed, label %fail, label %next
next:
  %block = phi i64 [0, %entry], [%following, %opened]
  %threads = call ptr @open_threads(ptr %call)
  %missing = icmp eq ptr %threads, null
  br i1 %missing, label %give.up, label %opened
opened:
  %at = getelementptr ptr, ptr %grid, i64 %block
  store ptr %threads, ptr %at
  %following = add i64 %block, 1
  %more = icmp ult i64 %following, %blocks
  br i1 %more, label %next, label %done
give.up:
  call void @close_grid(ptr %call, ptr %grid)
  br label %fail
fail:
  store i64 $Status.NO_MEMORY, ptr %call->stopped
  ret ptr null
done:
  ret ptr %grid
}

define void @close_grid(ptr %call, ptr %grid) {
entry:
  %blocks = load i64, ptr %call->grid_x
  br label %next
next:
  %block = phi i64 [0, %entry], [%following, %close]
  %at = getelementptr ptr, ptr %grid, i64 %block
  %threads = load ptr, ptr %at
  %missing = icmp eq ptr %threads, null
  br i1 %missing, label %done, label %close
close:
  call void @close_threads(ptr %call, ptr %threads)
  %following = add i64 %block, 1
  %more = icmp ult i64 %following, %blocks
  br i1 %more, label %next, label %done
done:
  call void @free(ptr %grid)
  ret void
}

define void @run_grid(ptr %call, ptr %grid) {
entry:
  %blocks = load i64, ptr %call->grid_x
  %count = call i64 @threads_in_block(ptr %call)
  %everyone = mul i64 %blocks, %count
  br label %next
next:
  %block = phi i64 [0, %entry], [%following, %ran], [0, %release]
  %earlier = phi i64 [0, %entry], [%arrived, %ran], [0, %release]
  %at = getelementptr ptr, ptr %grid, i64 %block
  %threads = load ptr, ptr %at
  %goes.on = call i1 @run_block(ptr %call, ptr %threads, i64 %block)
  br i1 %goes.on, label %ran, label %done
ran:
  %own = call i64 @wake_at_grid_barrier(ptr %threads, i64 %count)
  %arrived = add i64 %earlier, %own
  %following = add i64 %block, 1
  %more = icmp ult i64 %following, %blocks
  br i1 %more, label %next, label %all.ran
all.ran:
  %finished = icmp eq i64 %arrived, 0
  br i1 %finished, label %done, label %release
release:
  %released = call i1 @trace(ptr %call, i64 $Event.GRID_RELEASED, i64 0, i64 0, i64 %everyone)
  br i1 %released, label %next, label %done
done:
  ret void
}

; Readies the threads that wait for the grid for their block's next turn, and gives their number.
define internal i64 @wake_at_grid_barrier(ptr %threads, i64 %count) {
entry:
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %next]
  %earlier = phi i64 [0, %entry], [%woken, %next]
  %thread = call ptr @thread_at(ptr %threads, i64 %number)
  %state = load i64, ptr %thread->state
  %waits = icmp eq i64 %state, $ThreadState.AT_GRID_BARRIER
  %new = select i1 %waits, i64 $ThreadState.READY, i64 %state
  store i64 %new, ptr %thread->state
  %one = zext i1 %waits to i64
  %woken = add i64 %earlier, %one
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %next, label %done
done:
  ret i64 %woken
}
