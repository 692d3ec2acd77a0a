; A simulated thread's asynchronous copies. They wait in a ring of records, and land at the latest moment.

define internal ptr @copy_at(ptr %ring, i64 %number) {
  %place = urem i64 %number, $PENDING_COPIES
  %copy = getelementptr [$COPY_WORDS x i64], ptr %ring, i64 %place
  ret ptr %copy
}

define internal void @land_oldest(ptr %thread, ptr %ring) noinline {
entry:
  %landed = load i64, ptr %thread->copies_landed
  %following = add i64 %landed, 1
  store i64 %following, ptr %thread->copies_landed
  %copy = call ptr @copy_at(ptr %ring, i64 %landed)
  %destination = load ptr, ptr %copy->destination
  %bytes = load i64, ptr %copy->copied_bytes
  call void @llvm.memcpy(ptr %destination, ptr %copy->data, i64 %bytes, i1 false)
  %site = load i64, ptr %copy->landing_site
  %watched = icmp sge i64 %site, 0
  br i1 %watched, label %report, label %done
report:
  %offset = load i64, ptr %copy->landing_offset
  call i1 @observe(ptr %thread, i64 $Event.SITE, i64 %site, i64 %offset)
  br label %done
done:
  ret void
}

; A null source gives zeros. Until they land, the bytes are all ones: a NaN in every float type.
define void @begin_copy(ptr %thread, ptr %ring, ptr %destination, ptr %source, i64 %bytes, i64 %site, i64 %offset) {
entry:
  %begun = load i64, ptr %thread->copies_begun
  %landed = load i64, ptr %thread->copies_landed
  %pending = sub i64 %begun, %landed
  %full = icmp eq i64 %pending, $PENDING_COPIES
  br i1 %full, label %make.room, label %record
make.room:
  call void @land_oldest(ptr %thread, ptr %ring)
  br label %record
record:
  %following = add i64 %begun, 1
  store i64 %following, ptr %thread->copies_begun
  %copy = call ptr @copy_at(ptr %ring, i64 %begun)
  %group = load i64, ptr %thread->copy_groups
  store i64 %group, ptr %copy->group
  store ptr %destination, ptr %copy->destination
  store i64 %bytes, ptr %copy->copied_bytes
  store i64 %site, ptr %copy->landing_site
  store i64 %offset, ptr %copy->landing_offset
  store i128 0, ptr %copy->data, align 8
  call void @llvm.memset(ptr %destination, i8 -1, i64 %bytes, i1 false)
  %zeros = icmp eq ptr %source, null
  br i1 %zeros, label %done, label %read
read:
  call void @llvm.memcpy(ptr %copy->data, ptr %source, i64 %bytes, i1 false)
  br label %done
done:
  ret void
}

define void @await_copies(ptr %thread, ptr %ring, i64 %spared) {
entry:
  %groups = load i64, ptr %thread->copy_groups
  %due = sub i64 %groups, %spared
  %begun = load i64, ptr %thread->copies_begun
  br label %test
test:
  %landed = load i64, ptr %thread->copies_landed
  %none = icmp eq i64 %landed, %begun
  br i1 %none, label %done, label %oldest
oldest:
  %copy = call ptr @copy_at(ptr %ring, i64 %landed)
  %group = load i64, ptr %copy->group
  %lands = icmp slt i64 %group, %due
  br i1 %lands, label %land, label %done
land:
  call void @land_oldest(ptr %thread, ptr %ring)
  br label %test
done:
  ret void
}
