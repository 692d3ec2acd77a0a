; How a host program, which runs without the GIL, leaves the interpreter and gets back into it.

@four_words = private constant [5 x i8] c"LLLL\00"

; Called with the GIL. If Python code raised on the way, the exception is set again on return.
define i32 @enter(ptr %program, ptr %call, ptr %arguments, ptr %results, ptr %handler) {
  store ptr %handler, ptr %call->handler
  %state = call ptr @PyEval_SaveThread()
  store ptr %state, ptr %call->thread_state
  %status = call i32 %program(ptr %call, ptr %arguments, ptr %results)
  call void @PyEval_RestoreThread(ptr %state)
  %type = load ptr, ptr %call->exception_type
  %exception = load ptr, ptr %call->exception
  %traceback = load ptr, ptr %call->traceback
  call void @PyErr_Restore(ptr %type, ptr %exception, ptr %traceback)
  ret i32 %status
}

; Gives the GIL back. The first exception is put aside, so that releasing memory can still call Python.
define internal i32 @leave_python(ptr %call, i1 %raised) {
entry:
  br i1 %raised, label %failed, label %leave
failed:
  %earlier = load ptr, ptr %call->exception_type
  %is.first = icmp eq ptr %earlier, null
  br i1 %is.first, label %keep, label %drop
keep:
  call void @PyErr_Fetch(ptr %call->exception_type, ptr %call->exception, ptr %call->traceback)
  br label %leave
drop:
  call void @PyErr_Clear()
  br label %leave
leave:
  call ptr @PyEval_SaveThread()
  %status = select i1 %raised, i32 $Status.RAISED, i32 0
  ret i32 %status
}

; Only for the thread that entered.
define i32 @call_python(ptr %call, i64 %request, i64 %a, i64 %b, i64 %c) noinline {
  %state = load ptr, ptr %call->thread_state
  %handler = load ptr, ptr %call->handler
  call void @PyEval_RestoreThread(ptr %state)
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
      ptr %handler, ptr @four_words, i64 %request, i64 %a, i64 %b, i64 %c)
  call void @Py_DecRef(ptr %result)
  %raised = icmp eq ptr %result, null
  %status = call i32 @leave_python(ptr %call, i1 %raised)
  ret i32 %status
}

; Runs Python's signal handlers, at most every 100 ms: another thread may hold the GIL for 5 ms.
define i32 @poll_signals(ptr %call) noinline {
entry:
  %time = alloca [2 x i64]
  call i32 @timespec_get(ptr %time, i32 1)
  %seconds = load i64, ptr %time
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %last = load i64, ptr %call->last_poll
  %elapsed = sub i64 %now, %last
  %due = icmp ugt i64 %elapsed, 100000000
  br i1 %due, label %note, label %quiet
note:
  store i64 %now, ptr %call->last_poll
  %just.began = icmp eq i64 %last, 0
  br i1 %just.began, label %quiet, label %check
quiet:
  ret i32 0
check:
  %state = load ptr, ptr %call->thread_state
  call void @PyEval_RestoreThread(ptr %state)
  %result = call i32 @PyErr_CheckSignals()
  %raised = icmp ne i32 %result, 0
  %status = call i32 @leave_python(ptr %call, i1 %raised)
  ret i32 %status
}
